import numpy as np
import pandas as pd
import pytest
from scipy import stats
from studies.harness import run_cases
from studies.nrsde_protocol import chosen
from studies.tables import paired


def test_an_interrupted_study_resumes(tmp_path):
    calls = []

    def job(n):
        calls.append(n)
        if calls == [0, 1, 2]:
            raise KeyboardInterrupt
        return {"square": n * n}

    arguments = job, [{"n": n} for n in range(4)], tmp_path / "runs.csv", 1
    with pytest.raises(KeyboardInterrupt):
        run_cases(*arguments)
    assert run_cases(*arguments).to_dict("list") == {"n": [0, 1, 2, 3], "square": [0, 1, 4, 9]}
    assert calls == [0, 1, 2, 2, 3]


def test_a_setting_is_chosen_by_its_validation_loss_and_not_its_test_score():
    runs = pd.DataFrame(
        {"method": "nrsde", "seed": [0, 0, 1, 1], "validation_loss": [1, 2, 4, 3]}
    ).assign(score=[0.5, 0.9, 0.8, 0.6])
    assert chosen(runs, ["seed"])["score"].tolist() == [0.5, 0.6]


def test_pairs_are_matched_by_label_and_few_get_a_t_test():
    first = pd.Series([0.5, 0.7, 0.9], list("abc"))
    p = stats.ttest_rel([0.5, 0.7, 0.9], [0.6, 0.5, 0.4]).pvalue
    assert paired(first, pd.Series([0.4, 0.5, 0.6], list("cba"))) == f"+0.200 (2/0/1, p = {p:.2f})"


def test_six_wins_have_the_p_of_six_heads():
    assert paired(pd.Series(np.arange(1.0, 7)), pd.Series(np.zeros(6))).endswith("p = 0.03)")
