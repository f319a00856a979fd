"""The result of `baton test` as JUnit XML, with one suite for each file."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from runner.cases.report import Report, details

_NOT_IN_XML = "[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"


def junit_xml(report: Report) -> bytes:
    root = Element("testsuites", name="baton test")
    suites: dict[str, Element] = {}
    for case in [*report["cases"], *_broken_files(report)]:
        if case["file"] not in suites:
            suites[case["file"]] = SubElement(root, "testsuite", name=case["file"])
        names = {"classname": case["workflow"], "name": case["name"], "file": case["file"]}
        numbers = {"line": str(case["line"]), "time": f"{case['seconds']:.3f}"}
        element = SubElement(suites[case["file"]], "testcase", names | numbers)
        text = "\n".join(details(case))
        if case["status"] != "passed":
            tag = "failure" if case["status"] == "failed" else "error"
            SubElement(element, tag, message=text.partition("\n")[0]).text = text
        elif text:
            SubElement(element, "system-out").text = text
    for each in (root, *suites.values()):
        for name, tag in {"tests": "testcase", "failures": "failure", "errors": "error"}.items():
            each.set(name, str(len(each.findall(f".//{tag}"))))
        each.set("time", f"{sum(float(c.attrib['time']) for c in each.iter('testcase')):.3f}")
    indent(root)
    xml = re.sub(_NOT_IN_XML, "\ufffd", tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{xml}\n'.encode()


def _broken_files(report: Report) -> list[Report]:
    """A file's own errors are a case too, or a forge would show the report as all passed."""
    cases: dict[str, Report] = {}
    for each in report["diagnostics"]:
        place = {"file": each["file"], "line": each["line"], "workflow": each["file"]}
        rest = {"name": "the file is valid", "status": "error", "seconds": 0}
        lists: Report = {"diagnostics": [], "failures": [], "notes": []}
        cases.setdefault(each["file"], place | rest | lists)["diagnostics"].append(each)
    return list(cases.values())
