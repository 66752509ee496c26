"""The example of video files, on the real TorchCodec. It needs FFmpeg's libraries, and fails without them."""

import torch


def test_torchcodec_clips_come_as_one_batch(tmp_path, capsys):
    from torchcodec.encoders import VideoEncoder

    from examples import augment_videos

    for name, width in (("jump", 64), ("run", 96)):
        (tmp_path / name).mkdir()
        frames = torch.full((12, 3, 48, width), 90, dtype=torch.uint8)
        VideoEncoder(frames, frame_rate=10).to_file(tmp_path / name / "a.avi")
    augment_videos.main([str(tmp_path), "--frames", "4", "--size", "16", "--workers", "0"])
    printed = capsys.readouterr().out
    assert "(2, 4, 3, 16, 16)" in printed and ("[0, 1]" in printed or "[1, 0]" in printed)
