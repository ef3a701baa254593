"""Train the starter pack and copy it into the package. docs/codes.md describes the dataset.

python scripts/make_starter.py GENRES.jsonl
"""

import shutil
import subprocess
import sys
from pathlib import Path

from penline_models.engine.hardware import SMALL_MODEL
from penline_models.packs import manifest, store

PACK_NAME = "genres"
CREDIT = (
    "Trained on Python proposals (public domain or CC0), the Rust blog (MIT or Apache-2.0), the "
    "Open Logic Project (CC BY 4.0), Wikipedia (CC BY-SA), the E2E dataset (CC BY-SA 4.0; "
    "Novikova et al. 2017) and GoEmotions (CC BY 4.0; labelled by the raters of Demszky et al. "
    "2020)."
)
# Three codes come from Reddit. A word of five or more letters also matches as a prefix.
PROFANITY = (
    "arse ass asshole bastard bitch bullshit cock crap crappy cunt damn dick dumbass fag faggot "
    "fuck fucked fucker fuckin fucks goddamn lmao motherfuck nigga nigger piss pissed pussy retard "
    "shit shits shitt slut twat whore wtf"
)


def main(dataset_path: str) -> None:
    framings_path = Path(__file__).with_name("starter.toml")
    command = [sys.executable, "-m", "penline", "train", PACK_NAME, dataset_path]
    options = ["--model", SMALL_MODEL, "--framings", str(framings_path), "--credit", CREDIT]
    subprocess.run([*command, *options], check=True)

    trained_pack = store.open_pack(PACK_NAME)
    output_directory = Path(store.__file__).with_name(store.STARTER_PACK)
    output_directory.mkdir(exist_ok=True)
    # The report and the manifest's `names` are omitted, because they quote the training text.
    for file_name in (manifest.WEIGHTS_FILE, manifest.CLASSIFIER_FILE):
        shutil.copyfile(trained_pack.directory / file_name, output_directory / file_name)
    # An ellipsis causes repetition loops under the conversational codes.
    banned_terms = [*PROFANITY.split(), "…"]
    starter_manifest = trained_pack.manifest.model_copy(
        update={"names": [], "avoided": banned_terms}
    )
    store.write_manifest(output_directory, starter_manifest)


if __name__ == "__main__":
    main(*sys.argv[1:])
