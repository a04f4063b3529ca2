#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <vector>

// These two need <cstdio> before them, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "media/codecs/image_codecs.h"

namespace reprise {
namespace {

// Each scan of a progressive file passes over the whole image, and may take only a few bytes. Cameras write about 10.
constexpr int kMaxScans = 100;

class JpegReader {
 public:
  JpegReader() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = stop;
    errors_.emit_message = warn;
    progress_.progress_monitor = countScans;
  }
  ~JpegReader() { jpeg_destroy_decompress(&info_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  // The library leaves by longjmp, so everything with a destructor is a member.
  StoredImage read(std::string_view bytes, const MediaLimits& limits) {
    if (setjmp(escape_) != 0) failOnDamage("JPEG", message_.data());
    jpeg_create_decompress(&info_);
    info_.progress = &progress_;
    jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_set_marker_processor(&info_, JPEG_APP0 + 1, readApp1);
    jpeg_read_header(&info_, TRUE);
    checkImageSize(info_.image_width, info_.image_height, coefficientBytesPerPixel(), limits);
    result_.exif = exif_;
    readRows();
    return std::move(result_);
  }

 private:
  // A file of several scans is held whole before its first row comes out.
  double coefficientBytesPerPixel() {
    if (jpeg_has_multiple_scans(&info_) == FALSE) return 0;
    double samples = 0;
    for (int c = 0; c < info_.num_components; ++c) {
      samples += info_.comp_info[c].h_samp_factor * info_.comp_info[c].v_samp_factor;
    }
    return sizeof(JCOEF) * samples / (info_.max_h_samp_factor * info_.max_v_samp_factor);
  }

  void readRows() {
    const bool inks = info_.num_components == 4;
    info_.out_color_space = inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&info_);
    const size_t width = info_.output_width;
    result_.image = whiteImage(static_cast<int>(width), static_cast<int>(info_.output_height));
    inkRow_.resize(inks ? width * 4 : 0);
    while (info_.output_scanline < info_.output_height) {
      uint8_t* rgb = &result_.image.rgb[info_.output_scanline * width * 3];
      JSAMPROW row = inks ? inkRow_.data() : rgb;
      jpeg_read_scanlines(&info_, &row, 1);
      // Adobe stores the share of light that each ink lets through.
      for (size_t x = 0; inks && x < width; ++x) {
        for (int c = 0; c < 3; ++c) rgb[3 * x + c] = (row[4 * x + c] * row[4 * x + 3] + 127) / 255;
      }
    }
  }

  // The library's own way of keeping markers takes time quadratic in their number. The whole file is in its buffer.
  static boolean readApp1(j_decompress_ptr info) {
    constexpr size_t kLengthBytes = 2;
    jpeg_source_mgr& source = *info->src;
    const JOCTET* marker = source.next_input_byte;
    const size_t stated = source.bytes_in_buffer < kLengthBytes ? 0 : marker[0] << 8 | marker[1];
    const size_t length = std::max(stated, kLengthBytes);
    if (length > source.bytes_in_buffer) ERREXIT(info, JERR_INPUT_EOF);
    const std::string_view content(reinterpret_cast<const char*>(marker + kLengthBytes), length - kLengthBytes);
    std::string_view& exif = static_cast<JpegReader*>(info->client_data)->exif_;
    if (exif.empty() && content.starts_with("Exif")) exif = content;
    source.next_input_byte += length;
    source.bytes_in_buffer -= length;
    return TRUE;
  }

  [[noreturn]] static void stop(j_common_ptr info) {
    auto* reader = static_cast<JpegReader*>(info->client_data);
    info->err->format_message(info, reader->message_.data());
    std::longjmp(reader->escape_, 1);
  }

  // The library would paint the missing rows grey. A file that lacks only its last marker is whole.
  static void warn(j_common_ptr info, int) {
    auto* reader = static_cast<JpegReader*>(info->client_data);
    reader->ended_ |= info->err->msg_code == JWRN_JPEG_EOF;
    if (reader->ended_ && (reader->info_.progressive_mode || info->err->msg_code != JWRN_JPEG_EOF) &&
        info->err->msg_code != JTRC_EOI) {
      stop(info);
    }
  }

  static void countScans(j_common_ptr info) {
    auto* reader = static_cast<JpegReader*>(info->client_data);
    if (reader->info_.input_scan_number <= kMaxScans) return;
    std::snprintf(reader->message_.data(), reader->message_.size(), "it has over %d scans", kMaxScans);
    std::longjmp(reader->escape_, 1);
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
  bool ended_ = false;
  std::string_view exif_;
  std::vector<uint8_t> inkRow_;
  StoredImage result_;
};

}  // namespace

StoredImage decodeJpeg(std::string_view bytes, const MediaLimits& limits) { return JpegReader().read(bytes, limits); }

}  // namespace reprise
