"""The public data sets by name: downloaded once, checked and cached."""

import hashlib
import logging
import os
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError

HOST = "https://raw.githubusercontent.com/"
_GROUPIM = "CrowdDynamicsLab/GroupIM/899890e3c2486ffe40b202718e99cd37b8a85502/data/"
_BASELINES = "FDUDSDE/WWW2023GroupRecBaselines/96fd6e4c6ed00bcb176a16f1cde4ed64acdafc69/data/"
_RECDATA = "irecsys/RecData/58cc6e96799634a72fbad87f57016e20ba7274b6/"


@dataclass(frozen=True)
class Known:
    path: str
    credit: str
    files: dict[str, str]  # each one's SHA-256, by its address below `path`
    archive: str | None = None  # the zip file below `path` that holds them, if they stand in one


KNOWN = {
    "weeplaces": Known(
        _GROUPIM + "weeplaces/",
        "Sankar et al., SIGIR 2020",
        {
            "group_users.csv": "4c09d4e97f68e4cb075c6c452645288e8bfd1066a6fffc6844de29241c343891",
            "train_gi.csv": "25379860a3c64f5c70fed3c87036445ae10149e11daa5ca31eabc006de7ba120",
            "val_gi.csv": "34a5a4d261618d6781e998c8749e194aec5f88dbee6b0f5a76e44ac313e421dc",
            "test_gi.csv": "a36e907fc5728c2c16bc91a21cfff02d1ffcce9ae876934f3a6a01b5b5d30349",
            "train_ui.csv": "921cf8c094c95ae6e17b80f9574f5402d4cb1f7f37a25a1a4ed99888066c2293",
            "val_ui_tr.csv": "63de80c0b0bac829ed094400b3a429dba5f8f0b4233fb7d82355157a00ce863e",
            "test_ui_tr.csv": "705bdc7071523cdfbf32de73c5d1ecacd5dde314ac4bbec53b682893cc1d390f",
        },
    ),
    "camra2011": Known(
        _BASELINES + "CAMRa2011/",
        "Cao et al., SIGIR 2018; Wu et al., WWW 2023",
        {
            "groupMember.txt": "63e0d9958a78e6d5c56964faf242f80ec4e70e68cc838a57469d35caa6f99ba1",
            "groupRatingTrain.txt": "12e532cb1fb693473da41f04099d90956644fc979be919f7acae23935529994a",
            "groupRatingTest.txt": "c546e70efbf212bfcee11effe5fb8f2346a3cf4b9386304f6feb4747ec1e4a1f",
            "groupRatingNegative.txt": "41b3c47ee7dfab1a85414f064e5b667e261c58632e3e1d7384a19359fc62f006",
            "userRatingTrain.txt": "5f1fcbf8fc5e172704d587031cfff851f8b0ddeac949a79af3ebdb07a36442df",
        },
    ),
    "mafengwo": Known(
        _BASELINES + "Mafengwo/",
        "Cao et al., SIGIR 2018; Wu et al., WWW 2023",
        {
            "groupMember.txt": "472dcfa7ca63a1bcbbcf7663e63b289c174ca6a9b0939e00cb2156f0cd8a65f0",
            "groupRatingTrain.txt": "ecd6308dff2b59ad6cb4cee496d693a8cec1212044b0773c343b891c6b12872a",
            "groupRatingTest.txt": "c9b3a4308a9057e07b7ba1693c1be567dafa3504038b78da65e30ccadfc606d3",
            "groupRatingNegative.txt": "2c3f21dc5a0c72c6f46c1679d4e5c945fb69dbb0dbe0537c1f684c2b611b18f3",
            "userRatingTrain.txt": "98ddb79ab9f1bdabd8a7086a90b56b5f99a28e609bc26f593c1774dc0e912cf3",
        },
    ),
    "gowalla-nyc": Known(
        "rohitpandey13/academy/7e7919ac6ad5b4c299c7368c05953964820acb8f/",
        "Cho, Myers and Leskovec, KDD 2011",
        {
            "tutorials/geo-located-data/jupyter/notebooks/data/gowalla_events.csv.gz": "82bde51330ab2532dea8965197464dcdc5c29b89511656af7e76c226b79061f5",
            "orioles/geo-located-anomalydetect-spark-cassandra-scala/cql/gowalla_users.nyc.csv": "75aa898a90334d70dc1a34bbdbe4144b16136c186ef042da32ce163d55148620",
        },
    ),
    "depaul-movie": Known(
        _RECDATA + "context-aware_data_sets/",
        "Zheng, Mobasher and Burke, ICDMW 2015",
        {"ratings.txt": "81c5f24813e822e542fe37c7b22ac12240c1758b82f70a431c2841c873ff2305"},
        archive="Movie_DePaulMovie.zip",
    ),
    "itm-rec": Known(
        _RECDATA + "ITM-Rec/",
        "Zheng, LAK 2023",
        {
            "ITM-Rec.zip": "15f7996d4d58a4861dfac412f6d3690c49d9e7ea34514d40fe828cfbd0b1b406",
        },
    ),
}


def fetch(name: str) -> Path:
    """The folder of a known data set, under $DAGA_FAST_DATA or else the user's cache."""
    import pooch

    known = KNOWN[name]
    folder = Path(os.environ.get("DAGA_FAST_DATA") or pooch.os_cache("daga_fast")) / name
    logging.getLogger("daga_fast").info("%s: please cite %s", name, known.credit)
    for file, checksum in known.files.items():
        path = folder / Path(file).name
        # Checked here, as pooch would replace a file that its owner may have changed on purpose.
        if path.exists() and pooch.file_hash(str(path)) != checksum:
            raise InputError(f"{path} is not the published file; delete it, or pass its folder")
        if path.exists():
            continue
        try:
            if known.archive:
                _from_archive(HOST + known.path + known.archive, path, checksum)
            else:
                pooch.retrieve(HOST + known.path + file, checksum, path.name, folder)
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
            raise InputError(
                f"cannot download {file} ({cause}). Put {', '.join(known.files)} from "
                f"{HOST}{known.path}{known.archive or ''} into {folder}"
            ) from error
    if "ITM-Rec.zip" in known.files and not (folder / "group.csv").exists():
        with zipfile.ZipFile(folder / "ITM-Rec.zip") as archive:
            for file in ("items.csv", "ratings.csv", "group_ratings.csv", "group.csv"):
                (folder / file).write_bytes(archive.read(f"ITM-Rec/{file}"))
    return folder


def _from_archive(url: str, path: Path, checksum: str) -> None:
    """Writes the archive's file that has this name and checksum."""
    import pooch

    with tempfile.TemporaryFile() as download:
        pooch.HTTPDownloader()(url, download, None)
        with zipfile.ZipFile(download) as archive:
            for name in archive.namelist():
                content = archive.read(name) if Path(name).name == path.name else b""
                if hashlib.sha256(content).hexdigest() == checksum:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
                    return
    raise ValueError(f"no {path.name} with the expected hash")
