"""Command lines for Cassandra's server and tools."""

from pathlib import Path

from tests.lab import tools

_OPENED_PACKAGES = [
    *(
        f"java.base/jdk.internal.{p}"
        for p in ("misc", "ref", "module", "loader", "reflect", "math", "util.jar")
    ),
    *(f"java.base/java.{p}" for p in ("io", "nio", "net", "math", "lang", "lang.reflect", "lang.module")),
    *(f"java.base/java.{p}" for p in ("util", "util.concurrent", "util.concurrent.atomic")),
    "java.base/sun.nio.ch",
    "java.management.rmi/com.sun.jmx.remote.internal.rmi",
    "java.management/com.sun.jmx.remote.security",
    "java.rmi/sun.rmi.registry",
    "java.rmi/sun.rmi.server",
    "java.sql/java.sql",
    "jdk.management/com.sun.management.internal",
]


def build_java_command(version, *options):
    major = tools.JAVA_VERSIONS[tools.get_release_series(version)]
    opens = [f"--add-opens={package}=ALL-UNNAMED" for package in _OPENED_PACKAGES] if major > 8 else []
    startup_options = [
        "-XX:+UnlockDiagnosticVMOptions",
        "-XX:-BytecodeVerificationRemote",
        "-XX:-UsePerfData",
    ]
    jars = tools.ensure_cassandra(version)
    jamm = f"-javaagent:{next(jars.glob('jamm-*.jar'))}"
    return [str(tools.ensure_java(major)), "-cp", f"{jars}/*", jamm, *opens, *startup_options, *options]


def build_tool_command(version, name, optimized=False):
    """Returns a Cassandra tool's command. `optimized` enables the C2 compiler, for long runs."""
    short_lived = [] if optimized else ["-XX:TieredStopAtLevel=1"]
    logging_option = f"-Dlogback.configurationFile={Path(__file__).with_name('tools-logback.xml')}"
    main = f"org.apache.cassandra.tools.{name}"
    return build_java_command(version, *short_lived, "-XX:+UseSerialGC", "-Xmx1G", logging_option, main)


def run_tool(version, name, *arguments):
    return tools.run_command([*build_tool_command(version, name), *arguments])
