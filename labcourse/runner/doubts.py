"""The net under the marker: where a mark may be lower than what the student saw."""

from dataclasses import replace

from labcourse.checks import OTHER_SET
from labcourse.jobs import NOT_ATTEMPTED, Result, Verdict
from labcourse.notebooks.lesson import Lesson
from labcourse.notebooks.submission import Notebook

IN_PROSE = Verdict("is in a Markdown cell", "Only code cells are run. Select the cell, and press Y.")


def with_doubts(lesson: Lesson, notebook: Notebook, result: Result) -> Result:
    """The result, with what only the saved notebook can tell of each exercise that failed."""
    doubts, verdicts = dict[str, str](), dict(result.verdicts)
    for exercise in filter(result.failures, lesson.exercises):
        name, mistake = exercise.name, result.failures(exercise)[0].mistake
        reasons = [result.doubts[name]] if name in result.doubts else []
        if notebook.shows_a_pass(exercise):
            where = "only a hidden test fails" if name in result.passed_visible else "here it fails"
            reasons.insert(0, f"passed in the saved notebook, but {where} ({mistake})")
        if mistake == NOT_ATTEMPTED and notebook.checks_another(name):
            reasons.append("is checked under another name, in a line that marking did not reach")
        if mistake == OTHER_SET:
            reasons.append(f"{mistake}; give `grade` the --solutions that has their key")
        if notebook.in_prose(name):
            reasons.append("is in a Markdown or raw cell, which does not run")
            verdicts |= {test.id: IN_PROSE for test in exercise.tests if mistake == NOT_ATTEMPTED}
        if name in notebook.left_out or (mistake == NOT_ATTEMPTED and notebook.lacks(name)):
            reasons.append("is not marked in the handout that they have; give `grade` the choice of `build`")
        doubts |= {name: ", and ".join(reasons)} if reasons else {}
    return replace(result, doubts=doubts, verdicts=verdicts)
