from raykiln.capture.progress import FINDING, MATCHING, PLACING, REFINING, OverallProgress


def test_progress_never_falls_however_many_stages_there_are():
    heard = []
    progress = OverallProgress(lambda done, stage: heard.append(done))
    for stage in [FINDING, MATCHING, MATCHING, PLACING, *[MATCHING, "More"] * 10, REFINING]:
        for done in (0, 0.5, 1):
            progress(done, stage)
    assert heard == sorted(heard)
    assert heard[0] == 0
    assert heard[-3] < heard[-1] == 1
