"""Makes a run of today look like one of an earlier release."""

import json

from gepoc.store.identity import CODE


def forget_code(run, *other_fingerprints):
    manifest = json.loads((run / "run.json").read_text())
    for name in (CODE, *other_fingerprints):
        del manifest["identity"]["fingerprints"][name]
    (run / "run.json").write_text(json.dumps(manifest))
