import pytest
import reprise


def test_a_voice_speaks_what_whisper_then_hears():
    try:
        voice = reprise.Pipeline("rhasspy/piper-voices", runner="piper", config={"noise_scale": 0, "noise_w": 0})
        whisper = reprise.Pipeline("openai/whisper-tiny", runner="whisper")
    except OSError as error:
        pytest.skip(f"cannot get the models: {error}")
    audio = voice.run(text="The sky is blue.").audio
    assert (audio.rate, audio.channels) == (22050, 1)
    assert "sky is blue" in whisper.run(audio=audio).text.lower()
