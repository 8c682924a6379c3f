"""A real kube-apiserver with the controllers that make pods. It has no node, so no pod ever runs."""

import json
import secrets
from contextlib import ExitStack, contextmanager

import yaml

from tests.deploy.programs import (
    find_free_address,
    install_helm,
    install_kubernetes_program,
    run_server,
    wait_until,
)
from tests.lab import certificates
from tests.lab.tools import run_command


class Kubernetes:
    def __init__(self, kubeconfig):
        self.options = [f"--kubeconfig={kubeconfig}"]
        self.cache = kubeconfig.with_name("cache")

    def run_kubectl(self, *arguments, **options):
        return run_command(
            [install_kubernetes_program("kubectl"), *self.options, f"--cache-dir={self.cache}", *arguments],
            **options,
        )

    def run_helm(self, *arguments):
        return run_command([install_helm(), *self.options, *arguments])

    def get(self, kinds):
        return json.loads(self.run_kubectl("get", kinds, "--output=json"))["items"]

    def create(self, *objects):
        self.run_kubectl("create", "--filename=-", input=yaml.safe_dump_all(objects))

    def create_namespace(self, name):
        """Creates a namespace that enforces the restricted pod security standard, and returns its client."""
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        client = Kubernetes(self.cache.with_name("kubeconfig"))
        client.options.append(f"--namespace={name}")
        return client


def build_operator_crd(kind):
    """Returns a stub of the Prometheus Operator's CRD for `kind`. It accepts any `spec`."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@contextmanager
def run_kubernetes(directory):
    store, peer, api, token = (
        f"http://{find_free_address()}",
        f"http://{find_free_address()}",
        find_free_address(),
        secrets.token_hex(),
    )
    certificates.write_certificates(directory, [])  # for an RSA key
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    server = {"server": f"https://{api}", "certificate-authority": str(directory / "certs/apiserver.crt")}
    kubeconfig = directory / "kubeconfig"
    kubeconfig.touch(0o600)
    kubeconfig.write_text(
        yaml.safe_dump(
            {
                "clusters": [{"name": "lab", "cluster": server}],
                "users": [{"name": "lab", "user": {"token": token}}],
                "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
                "current-context": "lab",
            }
        )
    )
    cluster = Kubernetes(kubeconfig)

    with ExitStack() as stack:

        def start_program(program, options):
            stack.enter_context(
                run_server([install_kubernetes_program(program), *options.split()], directory)
            )

        start_program(
            "etcd",
            f"""--listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peer}
            --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}""",
        )
        start_program(
            "kube-apiserver",
            f"""--etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
            --secure-port={api.split(":")[1]} --endpoint-reconciler-type=none --cert-dir=certs
            --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=https://{api}
            --service-account-key-file=client.key --service-account-signing-key-file=client.key
            --service-cluster-ip-range=10.0.0.0/24""",
        )
        wait_until("the API server", lambda: cluster.run_kubectl("get", "--raw=/readyz"))
        cluster.create(build_operator_crd("ServiceMonitor"), build_operator_crd("PrometheusRule"))
        start_program(
            "kube-controller-manager",
            """--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false
            --controllers=statefulset,serviceaccount,garbagecollector,pvc-protection""",
        )
        yield cluster
