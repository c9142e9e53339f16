"""The page that `simulate` writes for a finding that names a pass. tests/report has that of `report`."""

import json

from playwright.sync_api import expect


def test_it_opens_at_the_pass_with_both_parties_marked(visit, tiletools, bugs):
    done = tiletools("simulate", bugs / "token_shift.py", "--arch", "sm_90a", "--json", "--", "--steps", "8")
    result = json.loads(done.stdout)
    race = next(each for each in result["findings"] if each["line"] != each["other_line"])
    page = visit(result["trace"])
    expect(page.locator("#step")).to_contain_text(race["pass"])
    expect(page.locator("#findings")).to_contain_text(race["message"].split(",")[0])
    for party, line in ((".failed", race["line"]), (".other", race["other_line"])):
        expect(page.locator(f"#source {party}")).to_be_in_viewport()
        for pane in ("#source", "#diff", "#cuda"):
            expect(page.locator(f"{pane} {party}").first).to_have_attribute("data-origin", f"token_shift.py:{line}")
    page.click("#findings .party.other >> nth=-1")
    expect(page.locator("#selected")).to_contain_text(f"token_shift.py:{race['other_line']} was changed by")
    assert str(bugs) not in page.content()
