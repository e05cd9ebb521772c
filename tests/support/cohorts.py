"""Made-up patients, and the commands that must all judge their tables alike."""

import re

import numpy as np
import polars as pl

from support.cli import run

COLUMNS = """
age = { kind = "number", range = [18, 95] }
creatinine = { kind = "number", range = [0.2, 4] }
chol = { kind = "number", range = [100, 600] }
sex = { kind = "category", values = ["female", "male"] }
sick = { kind = "category", values = ["no", "yes"] }
days = { kind = "number", range = [0, 3650] }
died = { kind = "category", values = ["0", "1"] }
"""
CLASSES = 'kind = "prediction"\nlabel = "sick"\nrounds = 2'
TIME = 'kind = "prediction"\nlabel = "days"\nevent = "died"\nrounds = 2'
QUICKLY = ("--method", "plain", "--model", "linear", "--rounds", 2)


def patients(seed=0, count=150):
    random = np.random.default_rng(seed)
    age = random.integers(30, 90, count)
    death, end = random.exponential(3000, count), random.uniform(1000, 3600, count)
    return pl.DataFrame(
        {
            "age": age,
            "creatinine": random.lognormal(0, 0.25, count).round(2),
            "chol": random.normal(240, 40, count).round(),
            "sex": random.choice(["female", "male"], count),
            "sick": np.where(age + random.normal(0, 10, count) > 62, "yes", "no"),
            "days": np.ceil(np.minimum(death, end)),
            "died": (death < end).astype(int),
        }
    )


def saved(folder, **frames):
    for name, frame in frames.items():
        frame.write_csv(folder / f"{name}.csv")
    return [folder / f"{name}.csv" for name in frames]


def study_file(folder, *analyses, columns=COLUMNS, data="", epsilon='"none"'):
    unit = "person" if "person" in data else "row"
    privacy = f"epsilon = {epsilon}\nunit = '{unit}'\n" + "delta = 1e-6\n" * (epsilon != '"none"')
    text = f"hushgrad_study = 2\ntitle = 'A'\n[privacy]\n{privacy}[data]\n{data}\n[data.columns]\n{columns}"
    (folder / "study.toml").write_text(text + "".join(f"\n[[analyses]]\n{each}\n" for each in analyses))
    return folder / "study.toml"


def refused(*arguments):
    result = run(*arguments)
    assert result.code == 1, result.out
    return result.err


def accepted(*arguments):
    result = run(*arguments)
    assert result.code == 0, result.err
    return result


def filled_in(refusal, folder, *answers):
    """The site map that a refusal suggests, with its gaps filled in order."""
    block, answers = refusal[refusal.index("[columns]") :], list(answers)
    (folder / "map.toml").write_text(re.sub("FILL_IN", lambda _: str(answers.pop(0)), block))
    assert not answers
    return folder / "map.toml"
