"""A real Prometheus, with the project's own settings and rules, in which minutes are seconds."""

import json
import re
from pathlib import Path
from typing import Any

import requests
import yaml

from harness.clusters import HOST, Plait, free_port
from harness.processes import Process, installed
from harness.waiting import PATIENCE_S, wait_for

ROOT = Path(__file__).parents[3]
CONFIGS = ROOT / "configs" / "prometheus"
DASHBOARDS = {path.stem: path for path in sorted((ROOT / "dashboards").glob("*.json"))}
RATE_WINDOW_S = 8

web = requests.Session()
web.trust_env = False


def program(name: str) -> Path:
    return Path(installed("PROMETHEUS")) / name


def dashboard(name: str) -> dict[str, Any]:
    return json.loads(DASHBOARDS[name].read_text())


def filled(query: str, board: dict[str, Any], chosen: dict[str, str]) -> str:
    """A query as Grafana would send it. A variable that is not chosen stands at All."""
    values = {each["name"]: each.get("allValue") for each in board["templating"]["list"]}
    values |= {"cluster": "plait", "__rate_interval": f"{RATE_WINDOW_S}s", "__range": "1h"}
    values |= chosen
    return re.sub(r"\$\{?(\w+)\}?", lambda found: values[found[1]], query)


class Prometheus(Process):
    def __init__(self, cluster: Plait, folder: Path) -> None:
        settings = yaml.safe_load((CONFIGS / "prometheus.yml").read_text())
        settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "500ms"}
        for job in settings["scrape_configs"]:
            job["static_configs"][0]["targets"] = list(cluster.http.values())
        (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
        for name in settings["rule_files"]:
            rules = (CONFIGS / name).read_text()
            (folder / name).write_text(re.sub(r"(for: |\[)(\d+)m", r"\1\2s", rules))
        self.address = f"{HOST}:{free_port()}"
        flags = [
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={self.address}",
        ]
        super().__init__("prometheus", [program("prometheus"), *flags])
        wait_for("Prometheus to start", self._is_ready)

    def _is_ready(self) -> bool:
        self.assert_running()
        try:
            return web.get(f"http://{self.address}/-/ready", timeout=PATIENCE_S).ok
        except requests.ConnectionError:
            return False

    def query(self, query: str) -> list[tuple[dict[str, str], float]]:
        """The labels and value of each series, now."""
        url = f"http://{self.address}/api/v1/query"
        reply = web.post(url, {"query": query}, timeout=PATIENCE_S).json()
        assert reply["status"] == "success", f"{query}: {reply}"
        return [(each["metric"], float(each["value"][1])) for each in reply["data"]["result"]]

    def total(self, query: str) -> float | None:
        values = [value for _, value in self.query(query)]
        return sum(values) if values else None

    def panel(self, name: str, title: str, target: int = 0, **chosen: str) -> float | None:
        """The sum of what one query of a panel shows."""
        board = dashboard(name)
        (panel,) = (each for each in board["panels"] if each["title"] == title)
        return self.total(filled(panel["targets"][target]["expr"], board, chosen))

    def firing(self) -> set[str]:
        """Each alert's name, with its group or node if it has one."""
        alerts = (labels for labels, _ in self.query('ALERTS{alertstate="firing"}'))
        keys = ("alertname", "consumergroup", "node")
        return {" ".join(labels[key] for key in keys if key in labels) for labels in alerts}
