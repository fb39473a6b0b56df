"""The reports of `cushare bench`, bench/run and bench/update_docs.py: test_reports.py BUILD_DIR."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

BENCH = Path(__file__).resolve().parent.parent
BUILD = Path(sys.argv.pop(1))
COMMAND = [BUILD / "bin" / "cushare", "bench", "--json", "--timeout", "300"]


def simulated(profile, **settings):
    return {
        **os.environ,
        "CUSHARE_DRIVER": str(BUILD / "tests" / "libcuda_sim.so"),
        "CUSHARE_SIM": profile,
        "CUSHARE_SIM_MACHINE": f"bench{os.getpid()}",
        **settings,
    }


def run(*command, environment=None):
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def labels(rows):
    return {(row["name"], row.get("transport")) for row in rows}


class Command(unittest.TestCase):
    def bench(self, *arguments, environment=None, exit_code=0):
        finished = run(*COMMAND, *arguments, environment=environment)
        self.assertEqual(finished.returncode, exit_code, finished.stdout + finished.stderr)
        return json.loads(finished.stdout)

    def test_verdicts_follow_from_the_figures(self):
        report = self.bench("--device", "host", "--only", "handoff,publish,staged")
        self.assertIsNone(report["machine"]["gpu"])
        self.assertEqual(labels(report["skipped"]), {("staged", None)})
        handoff, publish = report["results"]
        self.assertEqual((handoff["name"], handoff["bytes"]), ("handoff", 4096))
        self.assertEqual((handoff["unit"], handoff["goal"]), ("us", "at most 2x"))
        self.assertAlmostEqual(handoff["limit"] / handoff["baseline"], 2, places=3)
        self.assertAlmostEqual(publish["limit"], publish["baseline"] + 1, places=2)
        for row in report["results"]:
            self.assertTrue(0 < row["value"] <= row["p99"])
            self.assertAlmostEqual(row["ratio"] * row["baseline"] / row["value"], 1, places=3)
            self.assertEqual(row["met"], row["value"] <= row["limit"])

    def test_simulated_figures_are_marked_and_never_judged(self):
        report = self.bench("--only", "open,handoff_kernel", environment=simulated("linux"))
        self.assertIn("libcuda_sim", report["machine"]["driver_override"])
        self.assertEqual([(row["name"], row["met"]) for row in report["results"]], [("open", None)])
        self.assertEqual({row["name"] for row in report["skipped"]}, {"handoff_kernel"})
        self.assertIn("kernels do not run", report["skipped"][0]["reason"])

    def test_transports_that_do_not_work_are_skipped_with_the_reason(self):
        report = self.bench(
            "--quick", "--only", "handoff,staged", environment=simulated("error-801")
        )
        self.assertIn(("staged", "staged"), labels(report["results"]))
        self.assertEqual(labels(report["skipped"]), {("handoff", "vmm"), ("handoff", "ipc")})
        for row in report["skipped"]:
            self.assertIn("801", row["reason"])

    def test_the_host_is_measured_when_the_driver_is_of_no_use(self):
        for profile, verdict, exit_code in (
            ("mismatch", "skipped", 0),
            ("exclusive", "skipped", 0),
            ("crash", "failed", 1),
        ):
            with self.subTest(profile):
                report = self.bench(
                    *("--quick", "--only", "handoff"),
                    environment=simulated(profile),
                    exit_code=exit_code,
                )
                self.assertEqual(labels(report["results"]), {("handoff", "host")})
                self.assertEqual(labels(report[verdict]), {("gpu", None)})
                self.assertTrue(report[verdict][0]["reason"])

    def test_a_hanging_driver_is_given_up_on(self):
        finished = run(*COMMAND[:-1], "0.5", "--device", "0", environment=simulated("hang"))
        self.assertEqual(finished.returncode, 1)
        self.assertIn("no end after 0.5 s", finished.stderr)

    def test_a_killed_worker_fails_one_row_and_no_other(self):
        # The first row is over once it is printed; the second sleeps for more than a second.
        command = [word for word in COMMAND if word != "--json"]
        command += ["--device", "host", "--only", "publish,idle_cpu,host_memory"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            next(line for line in process.stdout if line.startswith("publish"))
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
            if not children.exists():
                self.skipTest("this kernel does not list a process's children")
            os.kill(int(children.read_text().split()[-1]), signal.SIGKILL)
            output = process.stdout.read()
        self.assertEqual(process.returncode, 1)
        self.assertIn("crashed or was killed", output)
        self.assertRegex(output, r"2 measured .* 0 skipped, 1 failed")

    def test_wrong_usage(self):
        for arguments in (["--only", "handof"], ["--only", "handoff,"], ["--device", "x"]):
            self.assertEqual(run(*COMMAND, *arguments).returncode, 2, arguments)
        missing = run(*COMMAND, "--device", "7", environment=simulated("linux"))
        self.assertEqual((missing.returncode, missing.stdout), (1, ""))
        self.assertIn("no device 7", missing.stderr)


class Docs(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.page = Path(shutil.copy(BENCH.parent / "docs" / "performance.md", self.folder))

    def update(self, *reports):
        return run(sys.executable, "-B", BENCH / "update_docs.py", *reports, "--page", self.page)

    def measure(self, *arguments, environment=None):
        arguments = (BUILD, self.folder, "--no-ucx", "--no-python", *arguments)
        finished = run(BENCH / "run", *arguments, environment=environment)
        self.assertEqual(finished.returncode, 0, finished.stdout + finished.stderr)
        return self.folder / "bench.json"

    def test_a_run_becomes_the_table_and_the_chart(self):
        report = self.measure("--device", "host", "--only", "handoff")
        self.assertEqual(self.update(report).returncode, 0)
        self.assertEqual(self.page.read_text().count("| `handoff` | host | 4 KiB | "), 1)
        self.assertIn("## Method", self.page.read_text())
        chart = ElementTree.parse(self.page.with_suffix(".svg")).getroot()
        self.assertIn("Hand-off on host", "".join(chart.itertext()))

    def test_three_runs_give_the_median_and_the_spread(self):
        report = json.loads(self.measure("--device", "host", "--only", "handoff").read_text())
        paths = [self.folder / f"{run}.json" for run in range(3)]
        for path, ratio in zip(paths, (3, 1, 1.5), strict=True):
            report["results"][0] |= {"ratio": ratio, "met": ratio < 2, "baseline_name": path.stem}
            path.write_text(json.dumps(report))
        self.assertEqual(self.update(*paths).returncode, 0)
        self.assertIn("The median of up to 3 runs", self.page.read_text())
        self.assertIn("| 1.50 (1.00 to 3.00) | at most 2x | yes |", self.page.read_text())

    def test_simulated_and_quick_runs_are_refused(self):
        before = self.page.read_text()
        for device, words in (("0", "not a GPU's"), ("host", "too few samples")):
            report = self.measure(
                *("--quick", "--device", device, "--only", "publish"),
                environment=simulated("linux"),
            )
            self.assertIn(words, self.update(report).stderr)
        self.assertEqual(self.page.read_text(), before)

    def test_the_published_page_and_chart_match_the_published_report(self):
        for stem in ("performance", "performance-host", "performance-cuda-13.2"):
            published = BENCH.parent / "docs" / f"{stem}.json"
            self.page = Path(shutil.copy(published.with_suffix(".md"), self.folder))
            self.assertEqual(self.update(published).returncode, 0)
            for name in (f"{stem}.md", f"{stem}.svg"):
                self.assertEqual(
                    (self.folder / name).read_text(), (published.parent / name).read_text(), name
                )


if __name__ == "__main__":
    unittest.main()
