"""The `doctor` command: what can be seen, and what would let the auditor see more. It reads no user rows."""

import asyncio
from typing import Any

from auditor.cli.commands.doctor import advice, grants, nodes
from auditor.model.ring import Node
from auditor.runtime.scope import AuditScope
from auditor.runtime.session import AuditSession
from auditor.sources.poller import run_on_nodes
from auditor.units import MIB


def run_diagnostics(session: AuditSession) -> dict[str, Any]:
    return session.run_coroutine(_run_diagnostics(session))


async def _run_diagnostics(session: AuditSession) -> dict[str, Any]:
    await session.connect(session.settings.budget.time_limit)
    ring, tables = session.client.ring, AuditScope().select_tables(session.schema, session.settings)
    seen = await run_on_nodes(ring.nodes, lambda node: nodes.probe_node(session, node))

    async def add_agent_status(node: Node, description: dict[str, Any]) -> None:
        if session.poller.agent and description["reached"]:
            description["sources"]["agent"] = await nodes.check_agent(session, node, tables)

    await asyncio.gather(*map(add_agent_status, ring.nodes, (node.description for node in seen)))
    denied = {table for node in seen for table in node.denied_tables}
    needed, described = (
        grants.list_required_grants(session, tables, denied),
        [node.description for node in seen],
    )
    problems = ["The role lacks grants that the audit needs."] * bool(needed) + advice.list_problems(
        described
    )
    return {
        "cluster": session.client.name,
        "server": ring.server_type,
        "datacenter": ring.datacenter,
        "nodes": described,
        "tables": len(tables),
        "grants": needed,
        "optional_grants": grants.list_optional_grants(session, tables, denied),
        "advice": grants.list_grant_warnings(denied)
        + advice.list_recommendations(session, described, tables),
        "problems": problems,
        "ready": not problems,
    }


def render_diagnostics(found: dict[str, Any]) -> list[str]:
    lines = [
        f"{found['cluster']}: {found['tables']} tables to audit; rows are read in {found['datacenter']}",
        "",
    ]
    for node in found["nodes"]:
        state = f"{found['server']} {node['version']}" if node["reached"] else "DID NOT ANSWER"
        lines.append(f"{node['address']} ({node['datacenter']}, {node['rack']}): {state}")
        lines += [f"  {source:<21}{status}" for source, status in node["sources"].items()]
        if node["reached"]:
            heap = f"{node['heap_bytes'] // MIB:,} MiB" if node["heap_bytes"] else "unknown"
            lines.append(f"  {'heap':<21}{heap}")
    lines += (
        ["", "Missing grants:", *found["grants"]] if found["grants"] else ["", "No needed grant is missing."]
    )
    for grant in found["optional_grants"]:
        lines += ["", f"-- Optional: {grant['why']}.", grant["statement"]]
    verdict = ["Ready to audit."] if found["ready"] else ["Not ready for a whole audit:"]
    return [*lines, "", *found["advice"], "", *verdict, *(f"  {problem}" for problem in found["problems"])]
