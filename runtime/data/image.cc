#include "runtime/data/image.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>

#include <stdexcept>

namespace baton {
namespace {

constexpr std::int64_t kMostPixels = 1 << 27;
constexpr int kWhite = 255;

at::Tensor new_pixels(std::int64_t height, std::int64_t width, std::int64_t channels) {
  if (height < 1 || width < 1 || height * width > kMostPixels) {
    throw std::invalid_argument(
        fmt::format("it claims {} x {} pixels, and Baton reads up to {}", width, height, kMostPixels));
  }
  return at::empty({height, width, channels}, at::kByte);
}

/// Mixes each colour of four-channel pixels with `background`, by the share that the fourth channel gives.
at::Tensor blend(const at::Tensor& pixels, int background) {
  const at::Tensor colours = new_pixels(pixels.size(0), pixels.size(1), 3);
  const auto* from = pixels.const_data_ptr<std::uint8_t>();
  auto* to = colours.mutable_data_ptr<std::uint8_t>();
  for (const auto* end = from + pixels.numel(); from != end; from += 4) {
    for (int colour = 0; colour < 3; ++colour) {
      *to++ = ((from[colour] * from[3]) + (background * (kWhite - from[3])) + (kWhite / 2)) / kWhite;
    }
  }
  return colours;
}

at::Tensor upright(at::Tensor pixels, std::span<const unsigned char> jpeg) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(
      exif_data_new_from_data(jpeg.data(), jpeg.size()), exif_data_unref);
  const ExifEntry* entry =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return pixels;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
  if (orientation >= 5 && orientation <= 8) pixels = pixels.transpose(0, 1);
  if (orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7) pixels = pixels.flip(1);
  if (orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8) pixels = pixels.flip(0);
  return pixels.contiguous();
}

at::Tensor decode_jpeg(std::span<const unsigned char> bytes) {
  constexpr int kMostScans = 500;
  const std::unique_ptr<void, decltype(&tj3Destroy)> decoder(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  // Cameras' files often earn a harmless warning, but one that ends early would get a grey rest.
  const auto require = [&](int status) {
    if (status == 0) return;
    const std::string message = tj3GetErrorStr(decoder.get());
    if (tj3GetErrorCode(decoder.get()) == TJERR_FATAL || message.find("remature end") != std::string::npos) {
      throw std::invalid_argument(message);
    }
  };
  tj3Set(decoder.get(), TJPARAM_SCANLIMIT, kMostScans);
  require(tj3DecompressHeader(decoder.get(), bytes.data(), bytes.size()));
  const int space = tj3Get(decoder.get(), TJPARAM_COLORSPACE);
  const bool inks = space == TJCS_CMYK || space == TJCS_YCCK;
  const at::Tensor pixels = new_pixels(tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT),
                                       tj3Get(decoder.get(), TJPARAM_JPEGWIDTH), inks ? 4 : 3);
  require(tj3Decompress8(decoder.get(), bytes.data(), bytes.size(), pixels.mutable_data_ptr<std::uint8_t>(),
                         0, inks ? TJPF_CMYK : TJPF_RGB));
  // JPEG stores inks inverted, so the black one darkens as transparency on black does.
  return upright(inks ? blend(pixels, 0) : pixels, bytes);
}

at::Tensor decode_png(std::string_view bytes) {
  png_image image{.version = PNG_IMAGE_VERSION};
  const std::unique_ptr<png_image, decltype(&png_image_free)> owner(&image, png_image_free);
  if (png_image_begin_read_from_memory(&image, bytes.data(), bytes.size()) == 0)
    throw std::invalid_argument(image.message);
  const bool transparent = (image.format & PNG_FORMAT_FLAG_ALPHA) != 0;
  image.format = transparent ? PNG_FORMAT_RGBA : PNG_FORMAT_RGB;
  image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  const at::Tensor pixels = new_pixels(image.height, image.width, transparent ? 4 : 3);
  if (png_image_finish_read(&image, nullptr, pixels.mutable_data_ptr(), 0, nullptr) == 0)
    throw std::invalid_argument(image.message);
  return transparent ? blend(pixels, kWhite) : pixels;
}

}  // namespace

at::Tensor decode_image(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG")) return decode_png(bytes).permute({2, 0, 1});
  if (!bytes.starts_with("\xFF\xD8")) throw std::invalid_argument("it is neither JPEG nor PNG");
  return decode_jpeg({reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size()}).permute({2, 0, 1});
}

}  // namespace baton
