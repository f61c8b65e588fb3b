"""An experiment's CSV that is used as a dataset brings old answers and labels, which are not the new run's."""

from pathlib import Path

from support.helpers import rows_of

from tastetest import Eval, complete, final_number

LOGGED = "id,question,model,response,my_label\na,One?,old,Wrong,fail\nb,Two?,old,Wrong,fail\n"


def is_long(prediction: str) -> bool:
    return len(prediction) > 3


def spec(system):
    async def reply(question: str) -> str:
        return (await complete(question, model="gpt-4o", system=system)).text

    Path("logged.csv").write_text(LOGGED)
    return Eval("support", "logged.csv", reply, [is_long])


def test_labels_stay_with_the_old_answers(cli, provider):
    assert cli("--name", "new", on=spec("Help.")).code == 0
    row = rows_of("new")[0]
    assert "my_label" not in row and (row["dataset_response"], row["dataset_my_label"]) == ("Wrong", "fail")
    assert cli("score", "new", "--dataset", "logged.csv", "--name", "again", on=spec("Help.")).code == 0
    assert "my_label" not in rows_of("again")[0]


def test_check_does_not_blame_the_dataset(cli, provider):
    assert cli("--name", "new", on=spec("Help.")).code == cli("accept", "new", on=spec("Help.")).code == 0
    provider.respond = lambda call: "No"
    ran = cli("check", on=spec("Be brief."))
    assert "No recorded setting differs" in ran.out and "version" not in ran.out


def test_a_comparison_says_how_many_answers_could_not_be_read(cli):
    def right(prediction: str) -> bool:
        return final_number(prediction) == 18

    rows = [{"question": str(number)} for number in range(8)]
    tasks = {"plain": lambda question: "18", "wordy": lambda question: "There are 18 boys and 12 girls."}
    for name, task in tasks.items():
        assert cli("--name", name, on=Eval("sums", rows, task, [right])).code == 0
    assert "could not read 8 of 8 answers of wordy" in " ".join(cli("compare", "plain", "wordy").out.split())
