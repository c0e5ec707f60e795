"""The Model Zoo's way with the packed bundles, in a process where `common` and `scripts` are the user's own."""

import hashlib
import json
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import nibabel
import numpy as np
import pytest

from common.packing import pack_bundle
from support import BUNDLES, abdomen_scan, coarse_brain, python, report, result, run_bundle, save, small_ct

USERS_PROGRAM = """
import json, sys
from pathlib import Path
import torch
from monai import bundle
import common, scripts.net

url, schema, inputs = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
for name, options in inputs.items():
    bundle.download(name=name, url=f"{url}/{name}_v0.1.0.zip", bundle_dir="zoo", progress=False)
    root = f"zoo/{name}"
    files = {"config_file": f"{root}/configs/inference.json", "meta_file": f"{root}/configs/metadata.json"}
    shipped = torch.load(f"{root}/models/model.pt")
    loaded = bundle.load(name, bundle_dir="zoo", device="cpu").state_dict()
    assert loaded.keys() == shipped.keys() and all(torch.equal(loaded[key], shipped[key]) for key in shipped)
    for kind in ("inference", "train"):
        made = bundle.create_workflow(config_file=f"{root}/configs/{kind}.json", workflow_type=kind)
        assert made.check_properties() == []
    bundle.run(**files, output_dir=f"out/{name}", **options)
    bundle.verify_metadata(meta_file=files["meta_file"], filepath=schema)
    bundle.verify_net_in_out("network_def", **files, any=16, bundle_root=root)
    bundle.ckpt_export("network_def", f"{name}.ts", f"{root}/models/model.pt", **files, bundle_root=root)
    scripted = torch.jit.load(f"{name}.ts").state_dict()
    assert all(torch.equal(scripted[key], shipped[key]) for key in shipped)
assert common.OWNER == scripts.net.OWNER == "user"
"""


@pytest.fixture(scope="module")
def zips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zips")
    return {name: pack_bundle(name, folder) for name in BUNDLES}


def test_a_zip_has_its_checksum_and_the_same_bytes_each_time(zips, tmp_path):
    for name, path in zips.items():
        digest = hashlib.sha256(pack_bundle(name, tmp_path).read_bytes()).hexdigest()
        assert path.with_suffix(".zip.sha256").read_text() == f"{digest}  {path.name}\n"
        names = zipfile.ZipFile(path).namelist()
        assert {inside.split("/")[0] for inside in names} == {name}
        assert {f"{name}/{inside}" for inside in ("LICENSE", "docs/README.md", "configs/logging.conf")} < set(names)


@pytest.mark.thorough
def test_all_five_pass_the_zoos_checks_and_give_the_checkouts_results_in_one_process(zips, data, tmp_path):
    hu, _, affine = abdomen_scan()
    brain, coarse = coarse_brain(), np.diag([2, 2, 2, 1])
    inputs = {name: {"dataset_dir": str(save(tmp_path / "ct.nii", small_ct()))} for name in BUNDLES}
    inputs["hccfcn"] = {"dataset_dir": str(save(tmp_path / "abdomen.nii", hu, affine))}
    inputs["marcnn"] = {
        "field": str(save(tmp_path / "field.nii", brain.field_ppm, coarse)),
        "mask": str(save(tmp_path / "mask.nii", brain.mask.byte(), coarse)),
    }
    (tmp_path / "scripts").mkdir()
    for module in ("common.py", "scripts/__init__.py", "scripts/net.py"):
        (tmp_path / module).write_text("OWNER = 'user'")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=zips["mdcnn"].parent)
    ) as zoo:
        threading.Thread(target=zoo.serve_forever, daemon=True).start()
        url, schema = f"http://127.0.0.1:{zoo.server_port}", data / "meta_schema_20240725.json"
        done = python("-c", USERS_PROGRAM, url, schema, json.dumps(inputs), cwd=tmp_path, PYTHONPATH="")
        zoo.shutdown()
    assert done.returncode == 0, done.stderr[-3000:]
    for name, options in inputs.items():
        (ours,), (theirs,) = run_bundle(name, tmp_path / name, **options), report(tmp_path / "out" / name)["cases"]
        packed = nibabel.load(tmp_path / "out" / name / theirs["output"])
        assert np.array_equal(packed.dataobj, result(tmp_path / name, ours).dataobj)


def test_a_packed_card_keeps_its_words_and_links_to_nothing_that_stayed_behind(zips):
    card = zipfile.ZipFile(zips["mdcnn"]).read("mdcnn/docs/README.md").decode()
    assert "Denoise a series explains" in card
    assert "](.." not in card


def test_a_zip_holds_only_the_parts_that_its_bundle_uses(zips):
    for name, path in zips.items():
        parts = {inside.split("/")[3] for inside in zipfile.ZipFile(path).namelist() if "_common/" in inside}
        wanted = {"marcnn": {"qsm"}, "hccfcn": {"ct"}}.get(name, {"ct", "denoising"})
        assert parts & {"qsm", "ct", "denoising", "cli.py", "api.py", "monai_label"} == wanted
