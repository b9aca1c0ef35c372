import functools
import gzip
import hashlib
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from daga_fast import InputError, Recommender
from daga_fast.data import DataOptions, Index, download, load

SAMPLED = {
    "groupMember.txt": "0 1,2\r\n1 2,3\r\n",
    "groupRatingTrain.txt": "0 5 80\n0 5 70\n1 6 10\n",
    "groupRatingTest.txt": "0 6\n1 5\n",
    "groupRatingNegative.txt": "(0,6) 7 5 6\n(1,5) 7 8\n",
    "userRatingTrain.txt": "1 5\n2 5\n3 6\n3 9\n",
}
WEEPLACES = {
    "group_users.csv": "group,user\n0,1.0\n1,2.0\n2,2.0\n",
    **{f"{n}_gi.csv": f"group,item\n{i},{i}\n" for i, n in enumerate(("train", "val", "test"))},
    **{
        f"{n}.csv": f"user,item\n2,{i}\n"
        for i, n in enumerate(("train_ui", "val_ui_tr", "test_ui_tr"))
    },
    "test_ui_te.csv": "user,item\n2,99\n",
}
ITM = {
    "group.csv": "GroupID,UserID\n1,7\n1,7\n2,8\n",
    "group_ratings.csv": "GroupID,Item,Rating,App,Data,Ease,Class,Semester,Lockdown\n"
    "1,1,3,3,3,2,DB,Fall,PRE\n2,3,5,4,4,4,DA,Fall,PRE\n",
    "ratings.csv": "UserID,Item,Rating,App,Data,Ease,Class,Semester,Lockdown\n"
    "7,1,3,3,,2,DB,Fall,PRE\n7,2,4,3,3,2,DB,Fall,PRE\n8,3,5,4,4,4,DA,Fall,PRE\n",
    "items.csv": "Item,Title,URL\n1,Shop,\n2,News,\n3,Wine\x01,\n",
}
DEPAUL = "userid,itemid,rating,Time,Location,Companion\n1,a,2,NA,NA,NA\n1,a,4,Weekend,Home,Alone\n"


def folder_of(files, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    return folder


def test_weeplaces_keeps_its_histories_whole(tmp_path):
    data = load(folder_of(WEEPLACES, tmp_path))
    assert data.group_items["split"].tolist() == [0, 1, 2]
    assert data.items.names[Index(data.servable()).histories[1]].tolist() == ["0", "1", "2"]
    assert "99" not in data.items.lookup


def test_the_sampled_layout(tmp_path):
    data = load(folder_of(SAMPLED, tmp_path))
    assert data.items.names[data.user_items["item"]].tolist() == ["9"]  # the rest are copies
    assert Index(data.up_to(1)).histories.sizes.tolist() == [1, 1, 2]  # and go back where they were
    assert data.items.names[data.protocol.negatives[0]].tolist() == ["7", "5"]
    report = Recommender("popular").fit(data).evaluate(ks=[1])
    assert report["details"]["test"]["protocol"] == "sampled"
    assert report["test"]["hr@1"] == 0.5


def test_a_bad_line_is_named(tmp_path):
    with pytest.raises(InputError, match=r"groupRatingTrain\.txt, line 2"):
        load(folder_of({**SAMPLED, "groupRatingTrain.txt": "0 5\n7\n"}, tmp_path))


def test_itm_rec_offers_a_class_its_own_projects(tmp_path):
    model = Recommender(epochs=1).fit(folder_of(ITM, tmp_path))
    assert model.recommend(group=1)["title"].tolist() == ["News"]
    assert model.recommend([7, 8], context={"class": "DA"})["item"].tolist() == ["3"]


def test_gowalla_is_a_timed_log_whose_last_fifth_is_the_test(tmp_path):
    rows = [
        f"{user}\t2010-10-{day}T10:{10 * user + 10}:00Z\t40.7\t-74.0\t{day}\n"
        for day in range(10, 30)
        for user in (0, 1, 2)
    ]
    (tmp_path / "gowalla_events.csv.gz").write_bytes(gzip.compress("".join(rows).encode()))
    (tmp_path / "gowalla_users.nyc.csv").write_text("uid\tfid\n0\t1\n")
    data = load(tmp_path)
    assert data.group_items["split"].value_counts().sort_index().tolist() == [14, 2, 4]
    assert set(data.users.names[data.user_items["owner"]]) == {"2"}
    assert set(data.item_columns["latitude"]) == {"40.7"}
    assert (load(tmp_path, DataOptions(held_out=[0.1, 0.1])).group_items["split"] == 2).sum() == 2


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A local server in place of the real host, with both kinds of download."""
    root = folder_of(SAMPLED, tmp_path / "host")
    with zipfile.ZipFile(root / "ITM-Rec.zip", "w") as archive:
        for name, text in ITM.items():
            archive.writestr(f"ITM-Rec/{name}", text)
    for name, files in (("mafengwo", SAMPLED), ("itm-rec", ["ITM-Rec.zip"])):
        sums = {file: hashlib.sha256((root / file).read_bytes()).hexdigest() for file in files}
        monkeypatch.setitem(download.KNOWN, name, download.Known("", "its authors", sums))
    with zipfile.ZipFile(root / "films.zip", "w") as archive:
        archive.writestr("any/ratings.txt", DEPAUL)
    sums = {"ratings.txt": hashlib.sha256(DEPAUL.encode()).hexdigest()}
    monkeypatch.setitem(download.KNOWN, "depaul-movie", download.Known("", "", sums, "films.zip"))
    handler = functools.partial(SimpleHTTPRequestHandler, directory=root)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(download, "HOST", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("DAGA_FAST_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield root, server
        server.shutdown()


def test_known_names_download_once(served):
    root, _ = served
    assert len(load("mafengwo").groups) == len(load("itm-rec").groups) == 2
    (root / "groupMember.txt").unlink()
    assert len(load("mafengwo").groups) == 2


def test_a_wrong_checksum_is_refused(served):
    (served[0] / "groupMember.txt").write_text("0 1\n")
    with pytest.raises(InputError, match="checksum is wrong"):
        load("mafengwo")


def test_offline_it_says_which_files_to_put_where(served, tmp_path):
    served[1].shutdown()
    served[1].server_close()
    with pytest.raises(
        InputError, match=rf"Put groupMember\.txt, .* into {tmp_path}/cache/mafengwo"
    ):
        load("mafengwo")


def test_depaul_movie_comes_out_of_its_archive(served):
    data = load("depaul-movie")
    assert data.contexts == {"Time": ["Weekend"], "Location": ["Home"], "Companion": ["Alone"]}
    assert data.group_ratings["context0"].tolist() == [-1, 0]
