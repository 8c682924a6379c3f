"""A real Prometheus and a real Alertmanager on loopback, reading the files that we ship."""

import json
import re
import threading
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import yaml

from auditor.outputs.listener import TEXT_CONTENT_TYPE, HttpListener, HttpResponse
from tests.deploy.programs import (
    DEPLOY,
    find_free_address,
    install_alertmanager,
    install_prometheus,
    run_server,
    wait_until,
)

RULES = DEPLOY / "prometheus/rules.yml"
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(DEPLOY.glob("grafana/*.json"))}
ALL_AUDITORS_VARIABLES = {"cluster": ".*", "namespace": ".*", "job": ".+", "instance": ".+"}
METRICS_ABSENT_WHEN_HEALTHY = {
    "cassandra_auditor_check_incomplete_seconds",
    "cassandra_auditor_ranges_set_aside",
}
# The lab's five faults may not produce these. test_dashboards.py tests their panels with a report that does.
METRICS_ABSENT_IN_DEMO = {
    "cassandra_auditor_offender_value",
    "cassandra_auditor_silenced_findings",
    "cassandra_auditor_table_disk_bytes",
    "cassandra_auditor_table_partitions",
    'check="schema-design"',
}


def fetch_text(address, path):
    with build_opener(ProxyHandler({})).open(f"http://{address}{path}", timeout=10) as response:
        return response.read().decode()


def list_panel_queries(dashboard):
    return [(panel["title"], target) for panel in dashboard["panels"] for target in panel.get("targets", ())]


class Prometheus:
    def __init__(self, address):
        self.address = address

    def call_api(self, path, **parameters):
        try:
            return json.loads(fetch_text(self.address, f"/api/v1/{path}?{urlencode(parameters)}"))["data"]
        except HTTPError as error:
            raise RuntimeError(f"{parameters}: {error.read().decode()}") from None

    def query(self, expression, **variables):
        """Fills in a dashboard's variables as Grafana would, with "All" for those that choose auditors."""
        variables = ALL_AUDITORS_VARIABLES | {"__rate_interval": "1m"} | variables
        expression = re.sub(r"\$(\w+)", lambda match: variables[match[1]], expression)
        return self.call_api("query", query=expression)["result"]

    def list_rules(self):
        return [rule for group in self.call_api("rules")["groups"] for rule in group["rules"]]

    def list_firing_alerts(self):
        return [alert for alert in self.call_api("alerts")["alerts"] if alert["state"] == "firing"]


@contextmanager
def serve_metrics(text, host="127.0.0.1"):
    response = HttpResponse(HTTPStatus.OK, {"Content-Type": TEXT_CONTENT_TYPE}, text)
    with HttpListener(host, 0, None, lambda request: response) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield listener.address
        finally:
            listener.shutdown()


@contextmanager
def run_prometheus(directory, rules=RULES, auditors=(), alertmanagers=()):
    """Runs Prometheus with the Compose file's settings, but with intervals of 1 s.

    Each of `auditors` is an address, or a pair of an address and its labels.
    """
    settings = yaml.safe_load((DEPLOY / "compose/prometheus.yml").read_text())
    settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    settings["rule_files"] = [str(rules)]
    settings["scrape_configs"][0]["static_configs"] = [
        {"targets": [auditor]}
        if isinstance(auditor, str)
        else {"targets": [auditor[0]], "labels": auditor[1]}
        for auditor in auditors
    ]
    settings["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": list(alertmanagers)}]
    (directory / "prometheus.yml").write_text(yaml.safe_dump(settings))
    server = Prometheus(find_free_address())
    command = [
        install_prometheus(),
        f"--web.listen-address={server.address}",
        "--rules.alert.resend-delay=2s",
    ]
    with run_server(command, directory):
        wait_until("Prometheus", lambda: fetch_text(server.address, "/-/ready"))
        yield server


@contextmanager
def run_alertmanager(directory, **changes):
    """Runs the example routing with 1 s group timers. Yields the address and the notifications sent."""
    received = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Webhook) as webhook:
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        settings = yaml.safe_load((DEPLOY / "prometheus/alertmanager.yml").read_text()) | changes
        for route in settings["route"], *settings["route"]["routes"]:
            route |= {"group_wait": "1s", "group_interval": "1s"}
        for receiver in settings["receivers"]:
            receiver["webhook_configs"] = [{"url": f"http://127.0.0.1:{webhook.server_port}/"}]
        (directory / "alertmanager.yml").write_text(yaml.safe_dump(settings))
        address = find_free_address()
        command = [
            install_alertmanager(),
            "--config.file=alertmanager.yml",
            "--storage.path=alertmanager",
            f"--web.listen-address={address}",
            "--cluster.listen-address=",
        ]
        try:
            with run_server(command, directory):
                wait_until("Alertmanager", lambda: fetch_text(address, "/-/ready"))
                yield address, received
        finally:
            webhook.shutdown()
