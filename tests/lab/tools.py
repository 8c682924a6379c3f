"""Fetches what the lab runs, on first use, into a cache that all checkouts and processes share."""

import asyncio
import fcntl
import functools
import hashlib
import os
import re
import shutil
import ssl
import subprocess
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cassandra-auditor"
RELEASES = {"6.0": "6.0-alpha2", "5.0": "5.0.9", "4.1": "4.1.10", "4.0": "4.0.17", "3.11": "3.11.19"}
EARLY_RELEASES = "5.0.0", "4.1.0", "4.0.0", "3.11.4"
JAVA_VERSIONS = {"6.0": 17, "5.0": 17, "4.1": 11, "4.0": 11, "3.11": 8}
DEPENDENCY_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"


def ensure_conda_env(name, *specs):
    """The prefix of an environment with these conda-forge packages; programs are in its bin/."""
    digest = hashlib.sha256(" ".join(specs).encode()).hexdigest()[:8]
    prefix = CACHE / "conda" / f"{name}-{digest}"
    # In a child process, because rattler can abort the interpreter as it exits.
    return _ensure_cached(
        prefix,
        lambda staging_directory: run_command(
            [sys.executable, "-P", __file__, staging_directory, prefix, *specs]
        ),
    )


@functools.cache
def ensure_java(major):
    """A `java` of this major version: the machine's own if it fits."""
    if java_path := shutil.which("java"):
        banner = subprocess.run([java_path, "-version"], capture_output=True, text=True).stderr
        if re.search(rf'version "(1\.)?{major}[."]', banner):
            return Path(java_path)
    return (ensure_conda_env(f"java{major}", f"openjdk={major}") / "bin" / "java").resolve()


def get_release_series(version):
    """4.1 for both 4.1 and 4.1.0."""
    return ".".join(version.split(".")[:2])


def ensure_python(version):
    return ensure_conda_env(f"python{version}", f"python={version}") / "bin" / "python"


def ensure_cassandra(version):
    """Returns the directory of the jars that make up a server and its tools."""
    release = RELEASES.get(version, version)
    artifacts = [f"org.apache.cassandra:cassandra-all:{release}"]
    if get_release_series(version) == "3.11":
        artifacts += [f"org.apache.cassandra:cassandra-thrift:{release}", "org.apache.thrift:libthrift:0.9.2"]

    def download_jars(staging_directory):
        (staging_directory / "pom.xml").write_text(_build_pom(artifacts))
        _run_maven(staging_directory, "copy-dependencies", "-DincludeScope=runtime")

    return _ensure_cached(CACHE / f"cassandra-{release}", download_jars)


def ensure_jolokia(version="5.0"):
    if JAVA_VERSIONS[get_release_series(version)] < 17:  # which current agents need
        return _fetch_jar("org.jolokia:jolokia-jvm:1.7.2")
    return _fetch_jar("org.jolokia:jolokia-agent-jvm:2.6.0:jar:javaagent")


def ensure_dsbulk():
    """The command that runs dsbulk, as a list."""
    return [str(ensure_java(17)), "-jar", str(_fetch_jar("com.datastax.oss:dsbulk-distribution:1.11.0"))]


def run_command(command, **options):
    """Returns the command's stdout. On failure, raises RuntimeError with the end of its output."""
    command = [str(argument) for argument in command]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    if process.returncode:
        output = (process.stdout + process.stderr)[-4000:]
        raise RuntimeError(
            f"{Path(command[0]).name} … {command[-1]} exited with {process.returncode}:\n{output}"
        )
    return process.stdout


def _fetch_jar(artifact):
    directory = CACHE / "-".join(artifact.split(":")[1:3])
    _ensure_cached(
        directory, lambda staging_directory: _run_maven(staging_directory, "copy", f"-Dartifact={artifact}")
    )
    return next(directory.glob("*.jar"))


def _run_maven(directory, goal, *options):
    environment = dict(os.environ)
    mvn = shutil.which("mvn")
    if not mvn:
        prefix = ensure_conda_env("maven", "maven=3", "openjdk=17")
        mvn = prefix / "bin" / "mvn"
        environment["JAVA_HOME"] = str((prefix / "bin" / "java").resolve().parent.parent)
        options += _create_truststore(directory)
    command = [mvn, "--batch-mode", "--quiet", f"-DoutputDirectory={directory}", *options]
    with _lock_file(CACHE / "maven.lock"):  # Maven's local repository is not safe for two writers
        run_command([*command, f"{DEPENDENCY_PLUGIN}:{goal}"], cwd=directory, env=environment)


def _create_truststore(directory):
    """A downloaded Java knows no company proxy's authority, so give it those that this machine trusts."""
    bundle = ssl.get_default_verify_paths().cafile
    if not bundle:
        return ()
    with warnings.catch_warnings(action="ignore"):  # some old roots break today's rules for serial numbers
        authorities = x509.load_pem_x509_certificates(Path(bundle).read_bytes())
    entries = [pkcs12.PKCS12Certificate(authority, b"%d" % n) for n, authority in enumerate(authorities)]
    store = directory / "authorities.p12"
    store.write_bytes(pkcs12.serialize_java_truststore(entries, BestAvailableEncryption(b"public")))
    return f"-Djavax.net.ssl.trustStore={store}", "-Djavax.net.ssl.trustStorePassword=public"


def _build_pom(artifacts):
    coordinates = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
    dependencies = "".join(f"<dependency>{coordinates.format(*a.split(':'))}</dependency>" for a in artifacts)
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{coordinates.format('lab', 'lab', 1)}"
        f"<dependencies>{dependencies}</dependencies></project>"
    )


def _ensure_cached(directory, build):
    """Returns `directory`. If it is missing, calls `build` on a staging directory and renames that."""
    if not directory.exists():
        with _lock_file(directory.with_name(directory.name + ".lock")):
            if not directory.exists():
                print(f"Fetching {directory.name} into {CACHE}", file=sys.stderr)
                staging_directory = directory.with_name(directory.name + ".draft")
                shutil.rmtree(staging_directory, ignore_errors=True)
                staging_directory.mkdir()
                build(staging_directory)
                staging_directory.rename(directory)
    return directory


@contextmanager
def _lock_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


async def _install(staging_directory, prefix, *specs):
    import rattler

    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, staging_directory, alternative_target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(*sys.argv[1:]))
    os._exit(0)
