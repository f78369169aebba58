import json

import pandas as pd
from deltalake import write_deltalake

from tests.jobs.running import train
from tests.service.servers import Server
from tests.stores.rows import PARAMS, frame


def test_a_service_whose_data_root_is_on_s3(s3, bucket, client, tmp_path):
    for key in "team/rows.parquet", "team-2/rows.parquet":
        s3.put(f"{bucket}/{key}", frame().to_parquet())
    write_deltalake(tmp_path / "t", frame())
    log = next((tmp_path / "t/_delta_log").glob("*.json"))
    name = next((tmp_path / "t").glob("*.parquet")).name
    log.write_text(log.read_text().replace(name, f"{bucket}/team-2/rows.parquet"))
    s3.put_folder(f"{bucket}/team/clone", tmp_path / "t")
    job = {"data": "rows.parquet", "label": "y", "rounds": 3, "params": PARAMS}

    with Server(tmp_path, f"{bucket}/team", "--scheduler", client.scheduler.address) as server:
        trained = server.submit(job, out="m.json", checkpoint_dir="c")
        model = server.model(trained)
        scoring = {"kind": "predict", "model": "m.json", "data": "rows.*", "out": "p.csv"}
        assert server.finished(server.submit(scoring))["state"] == "succeeded"
        assert "outside its folder" in json.dumps(server.finished(server.submit(job, data="clone")))
        for field in "data", "out", "checkpoint_dir":
            for outside in "../team-2/rows.parquet", f"{bucket}/team*", f"{bucket}/team/%2e%2e/a":
                refused = server.http.post("/v1/jobs", json=job | {field: outside})
                assert "outside the data roots" in refused.text

    assert not [one for one in s3.served if "team-2" in one.path]
    made = s3.contents(bucket)
    assert (
        made["team/m.json"]
        == model
        == train(tmp_path, **job | {"data": f"{bucket}/team/*.parquet"})
    )
    assert "team/c/checkpoint-000003.zip" in made
    (tmp_path / "p.csv").write_bytes(made["team/p.csv"])
    assert len(pd.read_csv("p.csv")) == len(frame())
