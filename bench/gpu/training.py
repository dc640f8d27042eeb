"""DGCNN pre-training end to end in bfloat16, for each method: views a second, and the SVM score."""

import json
import statistics
import sys
import tempfile

import pcssl
from bench.inputs import TWO_VIEWS
from pcssl.methods import METHODS
from pcssl.workflows.evaluate import evaluate_probe


def main(data, epochs, device, method, **_):
    for name in [method] if method else METHODS.names:
        with tempfile.TemporaryDirectory() as folder:
            run = pcssl.pretrain(
                name,
                data=data,
                recipe=TWO_VIEWS,
                out=folder,
                epochs=epochs,
                batch_size=64,
                points=20 if device == "cpu" else 1024,
                device=device,
                precision="bfloat16",
                progress=False,
            )
            rows = map(json.loads, (run.folder / "metrics.jsonl").read_text().splitlines())
            result = {
                "method": name,
                "backend": run.model.description.origin.backend,
                "steps": run.metrics["step"],
                "seconds": run.metrics["seconds"],
                "views_per_second": 2 * statistics.median(row["clouds_per_second"] for row in rows),
            }
            if data != "demo":
                result["svm"] = evaluate_probe(folder, data, device=device).to_json()
        print(json.dumps(result))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
