#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstring>
#include <filesystem>
#include <limits>
#include <numbers>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/subprocess.h"
#include "media/compress.h"
#include "media/decode.h"
#include "media/resample.h"
#include "media/wav.h"
#include "support/expect_error.h"
#include "support/repeated.h"
#include "support/temp_dir.h"

namespace reprise {
namespace {

using namespace std::string_literals;
using testing::failsWith;

constexpr int kRate = 16000;
constexpr ErrorKind kInvalid = ErrorKind::kInvalidInput;

std::string fixture(const std::string& name) { return readFile(REPRISE_FIXTURES "/media/" + name, 1 << 20); }

bool lacksFfmpegFor(const std::string& name) {
  const std::string type = std::filesystem::path(name).extension();
  const bool needed = type == ".bmp" || type == ".tiff" || type == ".webm" || type == ".m4a" ||
                      (type == ".mp3" && (name == "no_length.mp3" || !canCompress(AudioCodec::kMp3)));
  return needed && !hasProgram("ffmpeg");
}

#define NEED_FFMPEG_FOR(name) \
  if (lacksFfmpegFor(name)) GTEST_SKIP() << "ffmpeg is not installed"

std::string overwritten(std::string bytes, size_t at, const std::string& with) {
  return bytes.replace(at, with.size(), with);
}

std::string testName(const ::testing::TestParamInfo<const char*>& info) {
  std::string name = info.param;
  std::ranges::replace(name, '.', '_');
  return name;
}

// Images

class ImageFile : public ::testing::TestWithParam<const char*> {};

TEST_P(ImageFile, IsWhatPillowSeesUprightAndOnWhite) {
  NEED_FFMPEG_FOR(GetParam());
  const std::string expected = fixture(GetParam() + ".ppm"s);
  int width = 0;
  int height = 0;
  std::istringstream(expected.substr(2)) >> width >> height;
  const Image image = decodeImage(fixture(GetParam()), "wrong.extension");
  ASSERT_EQ(image.width, width);
  ASSERT_EQ(image.height, height);
  const std::vector<uint8_t> pixels(expected.end() - ptrdiff_t{3} * width * height, expected.end());
  EXPECT_EQ(image.rgb, pixels);
}

INSTANTIATE_TEST_SUITE_P(Media, ImageFile,
                         ::testing::Values("exif1.jpg", "exif2.jpg", "exif3.jpg", "exif4.jpg", "exif5.jpg", "exif6.jpg",
                                           "exif7.jpg", "exif8.jpg", "tall_exif6.png", "exif8.webp", "progressive.jpg",
                                           "grey.jpg", "cmyk.jpg", "alpha.png", "grey.png", "grey_alpha.png",
                                           "one_bit.png", "palette.png", "grey16.png", "interlaced16.png", "sliver.png",
                                           "lossy.webp", "alpha.webp", "animated.webp", "interlaced.gif",
                                           "animated.gif", "plain.bmp", "alpha.tiff"),
                         testName);

TEST(Images, TheLimitIsExact) {
  for (const std::string name : {"exif1.jpg", "alpha.png", "lossy.webp", "animated.gif"}) {
    EXPECT_NO_THROW(decodeImage(fixture(name), name, {.maxPixels = 19 * 11}));
    EXPECT_THAT([&] { decodeImage(fixture(name), name, {.maxPixels = 19 * 11 - 1}); },
                failsWith(ErrorKind::kCapacity, name, "19 x 11", "208 pixels"));
  }
}

TEST(Images, TheLimitOnMemoryCountsWhatEachDecoderHolds) {
  // Three bytes of each are the result. The rest are a turned copy, or else what the library holds.
  for (const auto& [name, bytesPerPixel] :
       {std::pair("exif1.jpg", 6), {"animated.gif", 6}, {"alpha.png", 7}, {"lossy.webp", 15}}) {
    const uint64_t need = uint64_t{19} * 11 * bytesPerPixel;
    const std::string bytes = fixture(name);
    EXPECT_NO_THROW(decodeImage(bytes, name, {.maxImageBytes = need}));
    EXPECT_THAT([&] { decodeImage(bytes, "big", {.maxImageBytes = need - 1}); },
                failsWith(ErrorKind::kCapacity, "19 x 11", "--memory"))
        << name;
  }
}

TEST(Images, AHeaderThatClaimsTooManyPixelsIsRefusedBeforeDecoding) {
  const std::string jpeg = fixture("exif1.jpg");
  const std::array liars = {
      overwritten(jpeg, jpeg.find("\xff\xc0") + 5, "\x3a\x98\x3a\x98"),
      overwritten(fixture("animated.gif"), 6, "\x98\x3a\x98\x3a"),
      overwritten(fixture("lossy.webp"), 26, "\x98\x3a\x98\x3a"),
      // With the header's checksum, as zlib's crc32 gives it.
      overwritten(fixture("alpha.png"), 16, "\0\0\x3a\x98\0\0\x3a\x98\x08\x06\0\0\0\xde\x14\xc9\xa5"s)};
  for (const std::string& bytes : liars) {
    EXPECT_THAT([&] { decodeImage(bytes, "big"); }, failsWith(ErrorKind::kCapacity, "15000 x 15000", "120,000,000"));
  }
  NEED_FFMPEG_FOR("plain.bmp");
  EXPECT_THAT([] { decodeImage(fixture("plain.bmp"), "big", {.maxPixels = 100}); }, failsWith(kInvalid, "100 pixels"));
}

TEST(Images, AFileThatIsCutShortIsRefused) {
  for (const std::string name : {"exif1.jpg", "progressive.jpg", "alpha.png", "lossy.webp", "interlaced.gif"}) {
    const std::string bytes = fixture(name);
    for (size_t size = 12; size + 40 < bytes.size(); ++size) {
      EXPECT_THAT([&] { decodeImage(bytes.substr(0, size), name); }, failsWith(kInvalid, name, "cut short")) << size;
    }
  }
}

TEST(Images, AJpegMayLackItsLastMarker) {
  const std::string bytes = fixture("exif1.jpg");
  EXPECT_EQ(decodeImage(bytes.substr(0, bytes.size() - 2), "").rgb, decodeImage(bytes, "").rgb);
}

TEST(Images, AJpegOfEndlessScansIsRefused) {
  std::string bytes = fixture("progressive.jpg");
  const size_t last = bytes.rfind("\xff\xda");
  const std::string scan = bytes.substr(last, bytes.size() - 2 - last);
  for (int i = 0; i < 200; ++i) bytes.insert(last, scan);
  EXPECT_THAT([&] { decodeImage(bytes, ""); }, failsWith(kInvalid, "scans"));
}

// In quadratic time this would take an hour.
TEST(Images, AJpegMayHaveItsExifBehindAMillionMarkers) {
  const std::string bytes = fixture("exif6.jpg");
  const std::string padded = bytes.substr(0, 2) + testing::repeated("\xff\xe1\0\2"s, 1'000'000) + bytes.substr(2);
  EXPECT_EQ(decodeImage(padded, "").rgb, decodeImage(bytes, "").rgb);
}

// Audio

// What every recording holds, mixed down.
float tones(size_t index, int rate) {
  const double turn = 2 * std::numbers::pi * static_cast<double>(index) / rate;
  return static_cast<float>(0.4 * std::sin(440 * turn) + 0.2 * std::sin(1000 * turn));
}

Audio tonesAt(int rate, size_t count) {
  Audio audio{rate, std::vector<float>(count)};
  for (size_t i = 0; i < count; ++i) audio.samples[i] = tones(i, rate);
  return audio;
}

// The root mean square, away from the edges of a quarter of a second.
double distanceFromTones(const Audio& audio) {
  double sum = 0;
  const size_t first = audio.sampleRate / 20;
  for (size_t i = first; i < 4 * first; ++i) sum += std::pow(audio.samples.at(i) - tones(i, audio.sampleRate), 2);
  return std::sqrt(sum / static_cast<double>(3 * first));
}

class AudioFile : public ::testing::TestWithParam<const char*> {};

TEST_P(AudioFile, IsMixedDownAndResampled) {
  const std::string name = GetParam();
  NEED_FFMPEG_FOR(name);
  const testing::TempDir folder;
  const Audio audio = readAudio(folder.write("wrong.jpg", fixture(name)), kRate);
  const bool exact = name.ends_with(".flac") || name.starts_with('s') || name.starts_with('f');
  EXPECT_EQ(audio.sampleRate, kRate);
  // The tones themselves are at 0.32, and a shift by one sample would give 0.07.
  EXPECT_LT(distanceFromTones(audio), exact ? 1e-4 : 0.02);
  // Lossy formats may pad their last frame.
  EXPECT_NEAR(audio.samples.size(), kRate * 0.25, exact ? 1 : 400);
}

INSTANTIATE_TEST_SUITE_P(Media, AudioFile,
                         ::testing::Values("u8_8000.wav", "s16_16000.wav", "s24_11025_stereo.wav", "s32_8000.wav",
                                           "f32_8000.wav", "f64_4000.wav", "mulaw_8000.wav", "piped_8000.wav",
                                           "s16_8000.aiff", "44100_stereo.flac", "96000.flac", "44100_stereo.mp3",
                                           "vorbis.ogg", "opus.ogg", "browser.webm", "aac.m4a"),
                         testName);

TEST(Recordings, KeepTheirRateUnlessAskedOrVeryHigh) {
  EXPECT_EQ(decodeAudio(fixture("44100_stereo.flac"), "").sampleRate, 44100);
  EXPECT_EQ(decodeAudio(fixture("96000.flac"), "").sampleRate, 48000);
}

TEST(Recordings, TenMinutesComeWhole) {
  EXPECT_EQ(decodeAudio(fixture("ten_minutes.flac"), "").samples.size(), 600 * 8000);
}

TEST(Recordings, AnMp3WithNoStatedLengthComesWhole) {
  NEED_FFMPEG_FOR("no_length.mp3");
  EXPECT_NEAR(decodeAudio(fixture("no_length.mp3"), "", kRate).samples.size(), 2 * kRate, 0.06 * kRate);
}

TEST(Recordings, AnM4aMayHaveItsIndexFarBehindItsSound) {
  NEED_FFMPEG_FOR("aac.m4a");
  std::string bytes = fixture("aac.m4a");
  const size_t index = bytes.find("moov") - 4;
  ASSERT_GT(index, bytes.find("mdat"));
  // An empty box of a mebibyte, which is more than ffmpeg would keep of a plain pipe.
  bytes.insert(index, overwritten(std::string(1 << 20, '\0'), 0, "\0\x10\0\0free"s));
  EXPECT_LT(distanceFromTones(decodeAudio(bytes, "", kRate)), 0.02);
}

TEST(Recordings, AHeaderThatClaimsTooManyHoursIsRefusedBeforeDecoding) {
  const std::string wav = encodeWav(tonesAt(kRate, 100));
  const std::string flac = fixture("96000.flac");
  // The size of the data, and the count of samples.
  for (const std::string& bytes : {overwritten(wav, 40, "\0\0\0\x40"s), overwritten(flac, 22, "\xf0\0\0\0"s)}) {
    EXPECT_THAT([&] { decodeAudio(bytes, "long"); }, failsWith(ErrorKind::kCapacity, "long", "7,200 seconds"));
  }
}

TEST(Recordings, TheLimitHoldsWithOrWithoutALengthInTheHeader) {
  const std::string unstated = overwritten(fixture("ten_minutes.flac"), 22, "\0\0\0\0"s);
  EXPECT_THAT([&] { decodeAudio(unstated, "", 0, {.maxSeconds = 2}); }, failsWith(ErrorKind::kCapacity, "2 seconds"));
  for (const std::string name : {"three_seconds.m4a", "three_seconds.webm"}) {
    NEED_FFMPEG_FOR(name);
    EXPECT_THAT([&] { decodeAudio(fixture(name), name, kRate, {.maxSeconds = 2}); },
                failsWith(ErrorKind::kCapacity, name, "2 seconds"));
  }
}

TEST(Recordings, SamplesThatAreNotFiniteBecomeSilence) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::array values = {std::nanf(""), kInfinity, -kInfinity, 1e30f, 0.5f};
  std::string bytes = fixture("f32_8000.wav");
  std::memcpy(&bytes[bytes.find("data") + 8], values.data(), sizeof values);
  std::vector<float> samples = decodeAudio(bytes, "").samples;
  samples.resize(values.size());
  EXPECT_THAT(samples, ::testing::ElementsAre(0, 0, 0, 1, 0.5f));
  EXPECT_LT(distanceFromTones(decodeAudio(bytes, "", kRate)), 1e-4);
}

TEST(Recordings, AWavThatIsCutShortGivesWhatItHas) {
  EXPECT_EQ(decodeAudio(encodeWav(tonesAt(kRate, 100)).substr(0, 44 + 2 * 60), "").samples.size(), 60);
  EXPECT_THAT([] { decodeAudio(wavHeader(kRate, 100), "a.wav"); }, failsWith(kInvalid, "a.wav", "no samples"));
}

TEST(Recordings, DamageAndAVideoWithNoSoundAreNamed) {
  const std::string flac = fixture("44100_stereo.flac");
  EXPECT_THAT([&] { decodeAudio(overwritten(flac, flac.size() / 2, std::string(50, 'x')), ""); },
              failsWith(kInvalid, "FLAC", "damaged"));
  NEED_FFMPEG_FOR("aac.m4a");
  EXPECT_THAT([] { decodeAudio(fixture("aac.m4a").substr(0, 2000), ""); }, failsWith(kInvalid, "MP4", "cut short"));
  EXPECT_THAT([] { decodeAudio(fixture("no_sound.webm"), ""); }, failsWith(kInvalid, "no sound"));
}

// Both

TEST(MediaFiles, OneOfAnotherKindIsNamed) {
  EXPECT_THAT([] { decodeImage("", "a"); }, failsWith(kInvalid, "a: ", "empty"));
  EXPECT_THAT([] { decodeImage("some words", "a"); }, failsWith(kInvalid, "unknown", "JPEG"));
  EXPECT_THAT([] { decodeImage("<!DOCTYPE html>", "a"); }, failsWith(kInvalid, "HTML"));
  EXPECT_THAT([] { decodeImage("\0\0\0\x18"s + "ftypheic", "a"); }, failsWith(ErrorKind::kUnsupported, "HEIC"));
  EXPECT_THAT([] { decodeImage(fixture("96000.flac"), "a"); }, failsWith(kInvalid, "FLAC"));
  EXPECT_THAT([] { decodeAudio(fixture("grey.png"), "a"); }, failsWith(kInvalid, "PNG", "WAV"));
  EXPECT_THAT([] { readAudio("/no/such.wav"); }, failsWith(ErrorKind::kNotFound, "/no/such.wav"));
}

TEST(MediaFiles, APlaylistIsNotFollowed) {
  const std::string file = REPRISE_FIXTURES "/media/44100_stereo.mp3";
  const std::string playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n" + file + "\n#EXT-X-ENDLIST\n";
  const std::string tagged = "ID3\4\0\0\0\0\0\0"s + "ffconcat version 1.0\nfile '" + file + "'\n";
  EXPECT_THAT([&] { decodeAudio(playlist, ""); }, failsWith(kInvalid, "playlist"));
  EXPECT_THROW(decodeAudio(tagged, ""), Error);
}

TEST(MediaFiles, ChangedBytesGiveAnImageOrAnError) {
  std::mt19937 random(1);
  for (const char* name :
       {"exif6.jpg", "progressive.jpg", "cmyk.jpg", "exif8.webp", "animated.webp", "interlaced.gif"}) {
    const std::string whole = fixture(name);
    for (int round = 0; round < 300; ++round) {
      std::string bytes = whole;
      for (int i = 0; i < 3; ++i) bytes[12 + random() % (bytes.size() - 12)] = static_cast<char>(random());
      try {
        const Image image = decodeImage(bytes, name, {.maxPixels = 10'000});
        ASSERT_EQ(image.rgb.size(), size_t{3} * image.width * image.height);
      } catch (const Error& error) {
        ASSERT_TRUE(error.kind() == kInvalid || error.kind() == ErrorKind::kCapacity) << error.what();
      }
    }
  }
}

// Resampling and writing

std::vector<float> resampleInPieces(Resampler& resampler, std::span<const float> in, size_t piece) {
  std::vector<float> all;
  std::vector<float> out(piece);
  while (!in.empty()) {
    const Resampler::Progress progress = resampler.process(in.first(std::min(in.size(), piece)), out);
    all.insert(all.end(), out.data(), out.data() + progress.written);
    in = in.subspan(progress.read);
  }
  while (const size_t count = resampler.drain(out)) all.insert(all.end(), out.data(), out.data() + count);
  return all;
}

TEST(Resampling, GivesTheSameTonesHoweverTheStreamIsCut) {
  for (const int rate : {8000, 16000, 22050, 44100, 48000, 44101}) {
    const Audio source = tonesAt(rate, rate);
    const Audio whole = resample(source, kRate);
    EXPECT_EQ(whole.samples.size(), kRate);
    EXPECT_LT(distanceFromTones(whole), 1e-5);
    for (const size_t piece : {7, 480, 5000}) {
      Resampler resampler(rate, kRate);
      EXPECT_TRUE(resampleInPieces(resampler, source.samples, piece) == whole.samples) << rate << " in " << piece;
    }
  }
}

TEST(Resampling, AStreamTakesNoMoreMemory) {
  const auto heapBytes = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  std::mt19937 random(1);
  std::vector<float> in(4000, 0.5f);
  std::vector<float> out(4000);
  for (const int rate : {8000, 11025, 22050, 44100, 48000}) {
    Resampler resampler(rate, kRate);
    const size_t before = heapBytes();
    for (int i = 0; i < 2000; ++i) {
      resampler.process(std::span(in).first(random() % in.size()), std::span(out).first(random() % out.size()));
    }
    while (resampler.drain(out) > 0) continue;
    EXPECT_EQ(heapBytes(), before) << rate;
  }
}

TEST(Resampling, TakesNothingAndOneSampleButNoAbsurdRate) {
  EXPECT_TRUE(resample({44100, {}}, kRate).samples.empty());
  EXPECT_EQ(resample({8000, {0.5f}}, kRate).samples.size(), 2);
  EXPECT_THAT([] { resample({1, {0.5f}}, kRate); }, failsWith(kInvalid, "sample rate of 1 "));
}

TEST(Wav, IsWhatFfmpegWritesAndIsClipped) {
  EXPECT_EQ(encodeWav(tonesAt(kRate, kRate / 4)).substr(0, 44), fixture("s16_16000.wav").substr(0, 44));
  EXPECT_EQ(wavHeader(8000), fixture("piped_8000.wav").substr(0, 44));
  std::string bytes;
  appendPcm16(std::array{0.5f, -2.0f, 1.0f, std::nanf("")}, bytes);
  EXPECT_EQ(bytes, "\0\x40\0\x80\xff\x7f\0\0"s);
}

// Over a tenth of a second. Unlike a distance, it forgives the fraction of a sample by which Opus delays speech.
double amplitudeAt(int hertz, const Audio& audio) {
  std::complex<double> sum;
  for (int i = kRate / 10; i < kRate / 5; ++i) {
    sum += std::polar(1.0, 2 * std::numbers::pi * hertz * i / kRate) * double{audio.samples.at(i)};
  }
  return std::abs(sum) / (kRate / 20.0);
}

TEST(Compression, KeepsTheTones) {
  const std::array<std::pair<AudioCodec, std::string>, 3> codecs = {
      {{AudioCodec::kFlac, "fLaC"}, {AudioCodec::kOpus, "OpusHead"}, {AudioCodec::kMp3, "LAME"}}};
  for (const auto& [codec, mark] : codecs) {
    if (!canCompress(codec)) GTEST_SKIP() << "this libsndfile does not write " << mark;
    const std::string bytes = compressAudio(tonesAt(24000, 6000), codec);
    EXPECT_THAT(bytes, ::testing::HasSubstr(mark));
    const Audio audio = decodeAudio(bytes, mark, kRate);
    EXPECT_NEAR(amplitudeAt(440, audio), 0.4, 0.02) << mark;
    EXPECT_NEAR(amplitudeAt(1000, audio), 0.2, 0.02) << mark;
  }
}

}  // namespace
}  // namespace reprise
