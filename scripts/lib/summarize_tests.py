"""Says what a CTest run skipped and why, from its JUnit file. Usage: summarize_tests.py TITLE RESULTS.xml"""

import re
import sys
from collections import Counter
from xml.etree import ElementTree

GTEST_SKIP = re.compile(r": Skipped\n(.+)")
PYTEST_SKIP = re.compile(r"^SKIPPED \[(\d+)\] \S+: (.*)", re.MULTILINE)
INSTRUCTION_SET = re.compile(
    r"avx[-_ ]?512(?:[-_ ]?vnni)?|avx[-_ ]?vnni|avx2|neon(?:[-_ ]?(?:dotprod|i8mm))?", re.IGNORECASE
)


def summarize(title: str, results: ElementTree.Element) -> list[str]:
    passed = failed = 0
    skipped: Counter[str] = Counter()
    for case in results.iter("testcase"):
        output = case.findtext("system-out", "")
        for count, reason in PYTEST_SKIP.findall(output):
            skipped[reason] += int(count)
        skip = case.find("skipped")
        if case.get("status") == "run":
            passed += 1
        elif case.get("status") == "disabled":
            skipped["disabled"] += 1
        # CTest also files a test that could not start under "skipped".
        elif skip is not None and skip.get("message", "").startswith("SKIP_"):
            reason = GTEST_SKIP.search(output)
            skipped[reason[1] if reason else f"{case.get('name')} gives no reason"] += 1
        else:
            failed += 1

    lines = [f"Skipped {count}: {reason}" for reason, count in skipped.most_common()]
    if untested := sorted({name for reason in skipped for name in INSTRUCTION_SET.findall(reason)}):
        lines.append(f"Instruction sets that this run could not test: {', '.join(untested)}")
    return [*lines, f"{title}: {passed} passed, {failed} failed, {skipped.total()} skipped"]


if __name__ == "__main__":
    print("\n".join(summarize(sys.argv[1], ElementTree.parse(sys.argv[2]).getroot())))
