import shutil

import numpy as np
import pytest
from PIL import Image

from hushgrad.data.options import Roles
from hushgrad.errors import DataError
from hushgrad.simulation.inputs import Source, load_inputs
from hushgrad.simulation.settings import Settings
from support.pictures import CLASSES, save, write_folder

PRIVATE = Settings(epsilon=3, clients=2).completed()


def load(path, **roles):
    return load_inputs(Source([path], Roles(**roles)), PRIVATE)


def places(inputs):
    """Each person's side, client and embedding."""
    rows, sides = inputs.data.rows, (inputs.data.training, inputs.data.test)
    return {
        rows.people[int(rows.persons[row])]: (side, client, rows.embeddings[row].tobytes())
        for side, clients in enumerate(sides)
        for client in range(len(clients))
        for row in clients.rows_of(client)
    }


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "site", 30)


def test_one_person_decides_nothing_that_is_public_nor_another_s_place(folder):
    before = load(folder)
    save(folder / "a class of one/0.jpg", np.full((300, 500, 3), (250, 0, 9), np.uint8))
    save(folder / "across/!.png", np.full((3, 700, 3), (0, 250, 9), np.uint8))
    after = load(folder)
    assert (after.schema, after.notes) == (before.schema, before.notes)
    assert after.schema.columns["label"].values == CLASSES
    assert len(places(after)) == 31 and places(before).items() < places(after).items()


def test_a_picture_is_known_again_under_another_name_and_saved_anew(folder, tmp_path):
    for at, path in enumerate(sorted(folder.rglob("*.png"), reverse=True)):
        save(tmp_path / "again" / path.parent.name / f"{at}.PNG", Image.open(path).convert("RGB"))
    assert load(tmp_path / "again").fingerprint() == load(folder).fingerprint()
    save(folder / "down/1.png", np.zeros((9, 9), np.uint8))
    assert load(tmp_path / "again").fingerprint() != load(folder).fingerprint()


def test_a_copy_is_not_a_second_person_and_stray_files_are_counted(folder):
    before = load(folder).fingerprint()
    shutil.copy(folder / "down/1.png", folder / "down/1 (copy).png")
    for name in ("down/._1.png", ".DS_Store", "down/Thumbs.db", "down/scan.tif"):
        (folder / name).write_text("stray")
    after = load(folder)
    assert after.fingerprint() == before
    notes = " ".join(after.private_notes)
    assert "not being PNG or JPEG: 2 (" in notes and "with the same label, left out: 1." in notes


def test_folders_for_training_and_testing_are_kept_unless_they_could_part_a_person(tmp_path):
    write_folder(tmp_path / "train", 48, name="{kind}/p{person}/{number}.png")
    write_folder(tmp_path / "test", 8, seed=1, name="{kind}/p{person}/{number}.png")
    with pytest.raises(DataError, match="`person=subfolder`"):
        load(tmp_path)
    data = load(tmp_path, rows_are_people=True).data
    assert (len(data.training.order), len(data.test.order)) == (48, 8)
    data = load(tmp_path, person="subfolder").data
    trained, tested = (set(data.rows.persons[side.order]) for side in (data.training, data.test))
    assert len(trained | tested) == 12 and not trained & tested


def test_a_path_that_is_too_deep_or_too_shallow_is_told_what_to_name(folder):
    for path in (folder / "down", folder / "down/1.png"):
        with pytest.raises(DataError, match="name the folder that holds the classes"):
            load(path)
    write_folder(folder.with_name("other"), 10, seed=1)
    with pytest.raises(DataError, match="a folder for each site, name those"):
        load(folder.parent)


def test_a_class_may_be_called_train(folder):
    (folder / "down").rename(folder / "train")
    assert load(folder).schema.columns["label"].values == ("across", "train")


def test_subfolders_with_numbers_for_names_are_classes(tmp_path):
    write_folder(tmp_path, 130, name="{person}/{number}.png")
    inputs = load_inputs(Source([tmp_path]), Settings(model="lenet").completed())
    assert inputs.schema.columns["label"].values == tuple(map(str, range(33)))


def table_of(folder, *more):
    files = [path.relative_to(folder) for path in sorted(folder.glob("*/*.png"))]
    lines = [f"{path.parent}\\{path.name},{path.parent},{at // 2},a note" for at, path in enumerate(files)]
    (folder / "labels.csv").write_text("\n".join(["scan,finding,patient_id,remark", *lines, *more]))
    return folder / "labels.csv"


def test_a_table_names_pictures_and_people(folder):
    with pytest.raises(DataError, match="values repeat in 'patient_id'"):
        load(table_of(folder), label="finding", pictures="scan")
    inputs = load(table_of(folder), label="finding", pictures="scan", person="patient_id")
    assert (list(inputs.schema.columns), len(inputs.data.rows.people)) == (["finding"], 15)
    assert set(map(bytes, inputs.data.rows.embeddings)) == set(map(bytes, load(folder).data.rows.embeddings))


def test_every_picture_that_cannot_be_used_is_named_at_once(folder, tmp_path):
    outside = save(tmp_path / "outside.png", np.zeros((9, 9), np.uint8))
    (folder / "link.png").symlink_to(outside)
    (folder / "down/3.png").write_bytes((folder / "down/3.png").read_bytes()[:80])
    more = [f"{name},down,0," for name in ("../outside.png", outside, "link.png", "gone.png")]
    with pytest.raises(DataError) as caught:
        load(table_of(folder, *more), label="finding", pictures="scan", person="patient_id")
    message = str(caught.value)
    assert message.count("leads out of the folder") == 3
    assert "'gone.png' does not exist" in message and "'down/3.png' is damaged" in message
