#include "media/codecs/file_kind.h"

#include <algorithm>
#include <cstdint>

#include "base/error.h"

namespace reprise {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view start;  // a dot stands for any byte
  FileKind kind;
};

// No playlist or script is listed, so ffmpeg never reads one: it is always told the format.
constexpr Signature kSignatures[] = {
    {"\xff\xd8\xff", {"JPEG", Holds::kImage}},
    {"\x89PNG", {"PNG", Holds::kImage}},
    {"RIFF....WEBP", {"WebP", Holds::kImage}},
    {"GIF8", {"GIF", Holds::kImage}},
    {"BM....\0\0\0\0"sv, {"BMP", Holds::kImage, "bmp_pipe"}},
    {"II*\0"sv, {"TIFF", Holds::kImage, "tiff_pipe"}},
    {"MM\0*"sv, {"TIFF", Holds::kImage, "tiff_pipe"}},
    {"P5\n", {"PGM", Holds::kImage, "pgm_pipe"}},
    {"P6\n", {"PPM", Holds::kImage, "ppm_pipe"}},
    {"....ftypavi", {"AVIF", Holds::kImage, "mov"}},
    // A phone's HEIC is a grid of tiles, of which ffmpeg gives the first or none.
    {"....ftyphei", {"HEIC", Holds::kImage}},
    {"....ftypmif1", {"HEIC", Holds::kImage}},
    {"RIFF....WAVE", {"WAV", Holds::kAudio, "wav"}},
    {"RIFX....WAVE", {"WAV", Holds::kAudio, "wav"}},
    {"RF64", {"WAV", Holds::kAudio, "wav"}},
    {"riff", {"Wave64", Holds::kAudio, "w64"}},
    {"FORM....AIF", {"AIFF", Holds::kAudio, "aiff"}},
    {"caff", {"CAF", Holds::kAudio, "caf"}},
    {".snd", {"AU", Holds::kAudio, "au"}},
    {"fLaC", {"FLAC", Holds::kAudio, "flac"}},
    {"OggS", {"Ogg", Holds::kAudio, "ogg"}},
    {"\x1a\x45\xdf\xa3", {"WebM", Holds::kAudio, "matroska"}},
    {"....ftyp", {"MP4", Holds::kAudio, "mov"}},
    {"RIFF....AVI ", {"AVI", Holds::kAudio, "avi"}},
    {"\x30\x26\xb2\x75", {"WMA", Holds::kAudio, "asf"}},
    {"#!AMR", {"AMR", Holds::kAudio, "amr"}},
    {"\0\0\1\xba"sv, {"MPEG", Holds::kAudio, "mpeg"}},
    {"%PDF", {"PDF"}},
    {"<svg", {"SVG"}},
    {"<?xml", {"XML"}},
    {"<!DOCTYPE", {"HTML"}},
    {"<!doctype", {"HTML"}},
    {"<html", {"HTML"}},
    {"#EXTM3U", {"playlist"}},
    {"version https://git-lfs", {"Git LFS pointer"}},
};

bool startsLike(std::string_view bytes, std::string_view start) {
  return bytes.size() >= start.size() &&
         std::equal(start.begin(), start.end(), bytes.begin(), [](char a, char b) { return a == '.' || a == b; });
}

}  // namespace

std::string_view afterId3Tag(std::string_view bytes) {
  constexpr size_t kHeaderBytes = 10;
  if (bytes.size() < kHeaderBytes || !bytes.starts_with("ID3")) return bytes;
  size_t size = 0;
  for (const char digit : bytes.substr(6, 4)) size = size << 7 | (digit & 0x7f);
  return bytes.substr(std::min(bytes.size(), kHeaderBytes + size));
}

FileKind kindOfFile(std::string_view bytes) {
  const std::string_view content = afterId3Tag(bytes);
  for (const Signature& signature : kSignatures) {
    if (startsLike(content, signature.start)) return signature.kind;
  }
  // MPEG frames have no name, only a run of set bits.
  const int sync = content.size() < 2 ? 0 : static_cast<uint8_t>(content[0]) << 8 | static_cast<uint8_t>(content[1]);
  if ((sync & 0xfff6) == 0xfff0) return {"AAC", Holds::kAudio, "aac"};
  if ((sync & 0xffe0) == 0xffe0 || content.size() < bytes.size()) return {"MP3", Holds::kAudio, "mp3"};
  return {};
}

std::string describe(const FileKind& kind, std::string_view bytes) {
  if (bytes.empty()) return "it is empty";
  return kind.name.empty() ? "its format is unknown" : fmt::format("its format is {}", kind.name);
}

void failOnDamage(std::string_view format, std::string_view cause) {
  fail(ErrorKind::kInvalidInput, "this {} file is damaged or cut short ({}). Copy or export it again.", format, cause);
}

}  // namespace reprise
