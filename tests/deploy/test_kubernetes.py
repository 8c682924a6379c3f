"""The chart and the plain manifests."""

import time
import tomllib

import pytest
import yaml

from auditor.config.sections import split_address
from tests.deploy.apiserver import run_kubernetes
from tests.deploy.monitoring import fetch_text, serve_metrics
from tests.deploy.programs import (
    AUDITOR,
    CHART,
    DEPLOY,
    ROOT,
    find_object,
    install_helm,
    render_chart,
    wait_until,
)
from tests.lab import certificates
from tests.lab.tools import run_command

MANIFESTS = DEPLOY / "kubernetes.yaml"
VALUE_SETS = {path.stem.removesuffix("-values"): path for path in sorted(CHART.glob("ci/*.yaml"))}
KINDS = "statefulsets,pods,services,pvc,networkpolicies,servicemonitors,prometheusrules,configmaps"
HOST_ARGUMENT = "--set=cassandra.hosts=cassandra"


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    """For slow tests only: its programs take 700 MB."""
    with run_kubernetes(tmp_path_factory.mktemp("kubernetes")) as cluster:
        yield cluster


def wait_for_pod(namespace, other_than=None):
    """Returns the namespace's only pod. A pod exists only if it meets the restricted security standard."""

    def get_new_pods():
        pods = namespace.get("pods")
        return pods if pods and (not other_than or get_uid(pods[0]) != get_uid(other_than)) else None

    (pod,) = wait_until("a pod", get_new_pods)
    return pod


def get_uid(resource):
    return resource["metadata"]["uid"]


@pytest.mark.slow
def test_the_chart_installs_upgrades_rolls_back_and_uninstalls(kubernetes):
    namespace = kubernetes.create_namespace("lifecycle")
    namespace.run_helm("install", "shop", CHART, HOST_ARGUMENT)
    first, (claim,) = wait_for_pod(namespace), namespace.get("pvc")

    namespace.run_helm("upgrade", "shop", CHART, "--values", VALUE_SETS["k8ssandra"])
    second = wait_for_pod(namespace, other_than=first)
    assert "secrets" in [volume["name"] for volume in second["spec"]["volumes"]]
    assert len(namespace.get("servicemonitors,prometheusrules")) == 2

    namespace.run_helm("rollback", "shop")
    wait_for_pod(namespace, other_than=second)
    assert namespace.get("servicemonitors,prometheusrules") == []
    assert [get_uid(volume_claim) for volume_claim in namespace.get("pvc")] == [get_uid(claim)]

    namespace.run_helm("uninstall", "shop")
    wait_until("everything to go", lambda: not namespace.get(KINDS))


@pytest.mark.slow
def test_every_option_installs_at_once(kubernetes):
    namespace = kubernetes.create_namespace("everything")
    namespace.run_helm("install", "shop", CHART, "--values", VALUE_SETS["everything"])
    created, objects = wait_for_pod(namespace), namespace.get(KINDS)

    assert created["spec"]["containers"][0]["livenessProbe"]["httpGet"]["scheme"] == "HTTPS"
    service = find_object(objects, "Service")
    policy, monitor = (
        find_object(objects, "NetworkPolicy")["spec"],
        find_object(objects, "ServiceMonitor")["spec"],
    )
    assert service["spec"]["selector"].items() <= created["metadata"]["labels"].items()
    assert policy["podSelector"]["matchLabels"].items() <= created["metadata"]["labels"].items()
    assert {port["port"] for rule in policy["egress"] for port in rule["ports"]} == {
        53,
        9142,
        8778,
        10143,
        8786,
    }
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    (endpoint,) = monitor["endpoints"]
    assert endpoint["authorization"] == {"credentials": {"name": "auditor-token", "key": "token"}}
    assert endpoint["tlsConfig"]["serverName"] == "shop-cassandra-auditor.everything.svc"
    dashboards = find_object(objects, "ConfigMap", "-dashboards")
    assert dashboards["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert dashboards["data"] == {path.name: path.read_text() for path in DEPLOY.glob("grafana/*.json")}


@pytest.mark.slow
def test_no_second_auditor_starts_while_the_first_is_stopping(kubernetes):
    namespace = kubernetes.create_namespace("rollout")
    namespace.run_helm("install", "shop", CHART, HOST_ARGUMENT, "--set=persistence.enabled=false")
    first = wait_for_pod(namespace)
    patch = ["patch", "pod", first["metadata"]["name"], "--type=merge", "--patch"]
    namespace.run_kubectl(*patch, '{"metadata": {"finalizers": ["example.org/slow-to-stop"]}}')

    namespace.run_helm("upgrade", "shop", CHART, "--reuse-values", "--set=image.tag=next")
    wait_until(
        "the pod to be told to stop", lambda: "deletionTimestamp" in wait_for_pod(namespace)["metadata"]
    )
    time.sleep(1)
    assert get_uid(wait_for_pod(namespace)) == get_uid(first)

    namespace.run_kubectl(*patch, '{"metadata": {"finalizers": null}}')
    assert (
        wait_for_pod(namespace, other_than=first)["spec"]["containers"][0]["image"]
        == "cassandra-auditor:next"
    )


@pytest.mark.slow
def test_the_plain_manifests_apply_and_the_policy_is_in_force(kubernetes):
    namespace = kubernetes.create_namespace("plain")
    namespace.run_kubectl("apply", "--warnings-as-errors", "--filename", MANIFESTS)
    wait_for_pod(namespace)
    with pytest.raises(RuntimeError, match="violates PodSecurity"):
        namespace.run_kubectl("run", "unrestricted", "--image=cassandra-auditor")


def test_only_connection_settings_restart_the_pod():
    def render_pod_template(*options):
        return find_object(render_chart(HOST_ARGUMENT, *options), "StatefulSet")["spec"]["template"]

    assert render_pod_template("--set=settings.schedule.every=1h") == render_pod_template()
    assert render_pod_template("--set=cassandra.port=9142") != render_pod_template()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["chart", "plain"])
def test_the_pod_listens_on_ipv4_and_ipv6(source):
    objects = (
        render_chart(HOST_ARGUMENT) if source == "chart" else list(yaml.safe_load_all(MANIFESTS.read_text()))
    )
    arguments = find_object(objects, "StatefulSet")["spec"]["template"]["spec"]["containers"][0]["args"]
    host, _ = split_address(arguments[arguments.index("--listen") + 1])
    with serve_metrics(b"here", host) as address:
        port = split_address(address)[1]
        assert [fetch_text(f"{loopback}:{port}", "/") for loopback in ("127.0.0.1", "[::1]")] == ["here"] * 2


@pytest.mark.parametrize("values", VALUE_SETS)
def test_helm_lint_passes(values):
    run_command([install_helm(), "lint", "--strict", CHART, "--values", VALUE_SETS[values]])


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ([], "hosts"),
        ([HOST_ARGUMENT, "--set=cassandra.port=70000"], "port"),
        ([HOST_ARGUMENT, "--set=serviceMonitor.enable=true"], "enable"),
        ([HOST_ARGUMENT, "--set=server.externalUrl=auditor.example.org"], "externalUrl"),
        ([HOST_ARGUMENT, "--set=replicaCount=2"], "replicaCount"),
        ([HOST_ARGUMENT, "--set=settings.cassandra.password=secret"], "password"),
        ([HOST_ARGUMENT, "--set=settings.silences[0].token=-4069959284402364209"], "token"),
    ],
)
def test_the_values_schema_rejects_invalid_values(options, named):
    with pytest.raises(RuntimeError, match=rf"(?s)specifications of the schema.*{named}"):
        render_chart(*options)


def test_the_chart_and_the_manifests_name_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    assert f"cassandra-auditor:{version}\n" in MANIFESTS.read_text()


@pytest.mark.parametrize("source", [*VALUE_SETS, "plain"])
def test_the_settings_pass_check_config(source, tmp_path):
    """Writes the pod's volumes under `tmp_path`, as the kubelet would mount them under `/`."""
    if source == "plain":
        objects = list(yaml.safe_load_all(MANIFESTS.read_text()))
    else:
        objects = render_chart("--values", VALUE_SETS[source])
    certificates.write_certificates(tmp_path, [])
    pem_files = {"ca.crt": "ca.pem", "tls.crt": "client.pem", "tls.key": "client.key"}
    secret = dict.fromkeys(("username", "password", "token"), "example")
    secret |= {key: (tmp_path / name).read_text() for key, name in pem_files.items()}

    spec = find_object(objects, "StatefulSet")["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    for mount in container["volumeMounts"]:
        mount_directory, volume = tmp_path / mount["mountPath"].lstrip("/"), volumes[mount["name"]]
        mount_directory.mkdir(parents=True)
        if "configMap" in volume:
            for name, text in find_object(objects, "ConfigMap", volume["configMap"]["name"])["data"].items():
                (mount_directory / name).write_text(text.replace(": /", f": {tmp_path}/"))
        for projection in volume.get("projected", {}).get("sources", ()):
            for item in projection["secret"]["items"]:
                (mount_directory / item["path"]).write_text(secret[item["key"]])

    settings = container["args"][container["args"].index("--config") + 1]
    run_command([AUDITOR, "check-config", "--config", f"{tmp_path}{settings}"])
