import {streamSpeech} from "./api.js";

const HEARD_RATE = 16000;
const SPOKEN_RATE = 24000;

// A browser records WebM or MP4, which the server reads only where it has ffmpeg.
async function asWav(blob) {
  const decoded = await new OfflineAudioContext(1, 1, HEARD_RATE).decodeAudioData(await blob.arrayBuffer());
  const pcm = Int16Array.from(decoded.getChannelData(0), (sample) => Math.max(-1, Math.min(1, sample)) * 32767);
  const sizeOf = (bytes) => Uint32Array.of(bytes);
  const format = [Uint16Array.of(1, 1), Uint32Array.of(HEARD_RATE, 2 * HEARD_RATE), Uint16Array.of(2, 16)];
  const parts = ["RIFF", sizeOf(36 + pcm.byteLength), "WAVEfmt ", sizeOf(16), ...format, "data", sizeOf(pcm.byteLength), pcm];
  return new File(parts, "recording.wav", {type: "audio/wav"});
}

// Records until the signal, and gives a file.
export async function record(signal) {
  const microphone = await navigator.mediaDevices.getUserMedia({audio: true}).catch(() => {
    throw new Error("The microphone cannot be used. Connect one, and let this page use it.");
  });
  try {
    const recorder = new MediaRecorder(microphone);
    const recorded = new Promise((resolve) => (recorder.ondataavailable = (event) => resolve(event.data)));
    recorder.start();
    if (signal.aborted) recorder.stop();
    else signal.addEventListener("abort", () => recorder.stop());
    return await asWav(await recorded).catch(() => {
      throw new Error("Nothing was recorded. Press Record, speak, and press it again.");
    });
  } finally {
    microphone.getTracks().forEach((track) => track.stop());
  }
}

// Without code and marks, in pieces that the server takes.
function spokenPieces(text) {
  const words = text.replace(/```[^]*?(```|$)/g, " ").replace(/[*`#]/g, "");
  return words.match(/\S[^]{0,3999}(?=\s|$)|\S{4000}/gu) ?? [];
}

// Plays each chunk as it comes, and returns when all is said or at the signal.
export async function speak(text, key, signal) {
  const output = new AudioContext({sampleRate: SPOKEN_RATE});
  let end = 0;
  let said = Promise.resolve();
  try {
    for (const piece of spokenPieces(text)) {
      for await (const pcm of streamSpeech(piece, key, signal)) {
        const buffer = output.createBuffer(1, pcm.length, SPOKEN_RATE);
        buffer.copyToChannel(Float32Array.from(pcm, (sample) => sample / 32768), 0);
        const source = new AudioBufferSourceNode(output, {buffer});
        source.connect(output.destination);
        if (end < output.currentTime + 0.01) end = Math.ceil((output.currentTime + 0.1) * SPOKEN_RATE) / SPOKEN_RATE;
        source.start(end);
        end += buffer.duration;
        said = new Promise((resolve) => (source.onended = resolve));
      }
    }
    if (!signal.aborted) await Promise.race([said, new Promise((resolve) => signal.addEventListener("abort", resolve))]);
  } finally {
    output.close();
  }
}
