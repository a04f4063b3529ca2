#include <png.h>

#include <csetjmp>
#include <cstring>
#include <new>
#include <utility>
#include <vector>

#include "media/codecs/image_codecs.h"

namespace reprise {
namespace {

class PngReader {
 public:
  explicit PngReader(std::string_view bytes)
      : unread_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, stop, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  // The library leaves by longjmp, so everything with a destructor is a member.
  StoredImage read(const MediaLimits& limits) {
    if (info_ == nullptr) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(png_)) != 0) failOnDamage("PNG", message_);
    png_set_read_fn(png_, this, supply);
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    // Compressed text and profiles are of no use here, and can be made to fill the memory.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png_, info_);
    const bool hasAlpha =
        (png_get_color_type(png_, info_) & PNG_COLOR_MASK_ALPHA) != 0 || png_get_valid(png_, info_, PNG_INFO_tRNS) != 0;
    checkImageSize(png_get_image_width(png_, info_), png_get_image_height(png_, info_), hasAlpha ? 4 : 0, limits);
    png_bytep exif = nullptr;
    png_uint_32 exifBytes = 0;
    if (png_get_eXIf_1(png_, info_, &exifBytes, &exif) != 0) result_.exif.assign(exif, exif + exifBytes);
    readRows();
    return std::move(result_);
  }

 private:
  void readRows() {
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    const int height = static_cast<int>(png_get_image_height(png_, info_));
    result_.image = whiteImage(static_cast<int>(png_get_image_width(png_, info_)), height);
    const size_t rowBytes = png_get_rowbytes(png_, info_);
    const bool hasAlpha = png_get_channels(png_, info_) == 4;
    withAlpha_.resize(hasAlpha ? rowBytes * height : 0);
    uint8_t* pixels = hasAlpha ? withAlpha_.data() : result_.image.rgb.data();
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < height; ++y) png_read_row(png_, pixels + y * rowBytes, nullptr);
    }
    if (hasAlpha) blendOntoWhite(pixels, result_.image.rgb);
  }

  [[noreturn]] static void stop(png_structp png, png_const_charp message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->message_ = message;
    png_longjmp(png, 1);
  }

  static void supply(png_structp png, png_bytep into, size_t count) {
    std::string_view& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
    if (count > unread.size()) png_error(png, "it ends early");
    std::memcpy(into, unread.data(), count);
    unread.remove_prefix(count);
  }

  std::string_view unread_;
  std::string message_;
  png_structp png_;
  png_infop info_;
  std::vector<uint8_t> withAlpha_;
  StoredImage result_;
};

}  // namespace

StoredImage decodePng(std::string_view bytes, const MediaLimits& limits) { return PngReader(bytes).read(limits); }

}  // namespace reprise
