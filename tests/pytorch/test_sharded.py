import sharded_ranks
import torch


def test_dtensors_and_fsdp_give_the_unsharded_results(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(sharded_ranks.run, (tmp_path / "store",), nprocs=4)
    assert len(list(tmp_path.glob("passed *"))) == 4
