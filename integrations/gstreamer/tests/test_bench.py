"""bench/video.py gives only rows that are what they claim: test_bench.py BUILD_DIR."""

import dataclasses
import os
import sys
import unittest
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "bench"))
import video
from rows import Report

BUILD = Path(sys.argv.pop(1))
SIZE = 320, 180
EFFORT = video.Effort(rounds=1, burst_bytes=30 * video.picture_bytes(SIZE), paced_pictures=3)


def compare(is_on_gpu: bool = True, **changes: str) -> Report:
    ours, theirs = video.routes(is_on_gpu)
    return video.compare(BUILD, dataclasses.replace(ours, **changes), theirs, SIZE, EFFORT)


class Rows(unittest.TestCase):
    def assert_fails(self, report: Report, pattern: str) -> None:
        self.assertEqual(report["results"], [])
        self.assertRegex(report["failed"][0]["reason"], pattern)

    def test_rows_name_their_transport_and_baseline(self) -> None:
        for is_on_gpu, labels in (True, ("vmm", "cudaipcsink")), (False, ("host", "shmsink")):
            report = compare(is_on_gpu)
            self.assertEqual(report["failed"], [])
            self.assertEqual(
                [
                    (row["name"], row["transport"], row["baseline_name"])
                    for row in report["results"]
                ],
                [("video_rate", *labels), ("video_delay", *labels)],
            )

    def test_elements_are_looked_for(self) -> None:
        self.assertTrue(video.has_elements(BUILD, "cudaupload", "cudaipcsink"))
        self.assertFalse(video.has_elements(BUILD, "cudaupload", "nosuchsink"))

    def test_a_host_channel_fails(self) -> None:
        report = compare(sink="cudaupload ! video/x-raw ! cusharesink channel={}")
        self.assert_fails(report, "not vmm")

    def test_pictures_that_arrive_in_system_memory_fail(self) -> None:
        """The channel is on the GPU, but this reader has each picture downloaded."""
        report = compare(source="cusharesrc channel={} latest=true")
        self.assert_fails(report, "^0 of .* in CUDA memory")

    def test_another_transport_fails(self) -> None:
        with mock.patch.dict(os.environ, CUSHARE_TRANSPORT="staged"):
            self.assert_fails(compare(), "the transport was staged")

    def test_a_copy_in_the_sink_fails(self) -> None:
        report = compare(is_on_gpu=False, sink="cusharesink channel={} slots=2")
        self.assert_fails(report, "and the source 0, not 0 and 0")

    def test_a_copy_in_the_source_fails(self) -> None:
        """This queue lets nothing out, and so keeps every picture."""
        keeper = "queue min-threshold-buffers=1000 max-size-buffers=0 max-size-time=0 ! fakesink"
        source = f"cusharesrc channel={{}} ! {video.IN_CUDA} ! tee name=t ! {keeper} async=false t."
        report = compare(source=source)
        self.assert_fails(report, "and the source [1-9]")

    def test_a_broken_pipeline_fails(self) -> None:
        self.assert_fails(compare(source="cusharesrc"), "this ended")


if __name__ == "__main__":
    unittest.main()
