#include "runtime/io/data/image.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <gd.h>
#include <libexif/exif-data.h>
#include <png.h>
#include <tiffio.h>
#include <turbojpeg.h>
#include <webp/decode.h>

#include <sstream>
#include <stdexcept>
#include <tiffio.hxx>

namespace baton {
namespace {

constexpr std::int64_t kMostPixels = 1 << 27;
constexpr int kWhite = 255;

at::Tensor new_pixels(std::int64_t height, std::int64_t width, std::int64_t channels) {
  if (height < 1 || width < 1 || height > kMostPixels / width) {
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

/// EXIF and TIFF number the orientations alike.
at::Tensor upright(at::Tensor pixels, int orientation) {
  if (orientation >= 5 && orientation <= 8) pixels = pixels.transpose(0, 1);
  if (orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7) pixels = pixels.flip(1);
  if (orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8) pixels = pixels.flip(0);
  return pixels.contiguous();
}

int exif_orientation(std::span<const unsigned char> jpeg) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(
      exif_data_new_from_data(jpeg.data(), jpeg.size()), exif_data_unref);
  const ExifEntry* entry =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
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
  return upright(inks ? blend(pixels, 0) : pixels, exif_orientation(bytes));
}

// libpng's simple interface always corrects the gamma, which Pillow leaves alone.
at::Tensor decode_png(std::span<const unsigned char> bytes) {
  struct Decoder {
    png_structp png = png_create_read_struct(
        PNG_LIBPNG_VER_STRING, nullptr,
        [](png_structp, const char* message) { throw std::invalid_argument(message); },
        [](png_structp, const char*) {});
    png_infop info = png_create_info_struct(png);
    ~Decoder() { png_destroy_read_struct(&png, &info, nullptr); }
  };
  const Decoder decoder;
  png_structp png = decoder.png;
  png_set_read_fn(png, &bytes, [](png_structp reader, png_bytep into, std::size_t count) {
    auto& rest = *static_cast<std::span<const unsigned char>*>(png_get_io_ptr(reader));
    if (count > rest.size()) png_error(reader, "it ends early");
    std::copy_n(rest.begin(), count, into);
    rest = rest.subspan(count);
  });
  png_read_info(png, decoder.info);
  png_set_expand(png);
  png_set_scale_16(png);
  png_set_gray_to_rgb(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, decoder.info);
  const at::Tensor pixels =
      new_pixels(png_get_image_height(png, decoder.info), png_get_image_width(png, decoder.info),
                 png_get_channels(png, decoder.info));
  for (std::int64_t row = 0; row < passes * pixels.size(0); ++row)
    png_read_row(png, pixels.mutable_data_ptr<std::uint8_t>() + (row % pixels.size(0) * pixels.stride(0)),
                 nullptr);
  return pixels.size(2) == 4 ? blend(pixels, kWhite) : pixels;
}

at::Tensor decode_webp(std::span<const unsigned char> bytes) {
  WebPBitstreamFeatures features{};
  if (WebPGetFeatures(bytes.data(), bytes.size(), &features) != VP8_STATUS_OK)
    throw std::invalid_argument("its WebP header is damaged");
  if (features.has_animation != 0) throw std::invalid_argument("it is an animation");
  const at::Tensor pixels = new_pixels(features.height, features.width, 4);
  if (WebPDecodeRGBAInto(bytes.data(), bytes.size(), pixels.mutable_data_ptr<std::uint8_t>(), pixels.numel(),
                         4 * features.width) == nullptr)
    throw std::invalid_argument("its WebP data is damaged");
  return blend(pixels, kWhite);
}

at::Tensor decode_tiff(std::string_view bytes) {
  [[maybe_unused]] static const std::array silenced = {TIFFSetErrorHandler(nullptr),
                                                       TIFFSetWarningHandler(nullptr)};
  std::istringstream stream{std::string(bytes)};
  const std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff(TIFFStreamOpen("", &stream), TIFFClose);
  if (!tiff) throw std::invalid_argument("its TIFF header is damaged");
  std::array<char, 1024> why{};
  if (TIFFRGBAImageOK(tiff.get(), why.data()) == 0) throw std::invalid_argument(why.data());
  std::uint32_t width = 0;
  std::uint32_t height = 0;
  std::uint16_t orientation = ORIENTATION_TOPLEFT;
  TIFFGetField(tiff.get(), TIFFTAG_IMAGEWIDTH, &width);
  TIFFGetField(tiff.get(), TIFFTAG_IMAGELENGTH, &height);
  TIFFGetField(tiff.get(), TIFFTAG_ORIENTATION, &orientation);
  const at::Tensor pixels = new_pixels(height, width, 4);
  // libtiff cannot transpose, so it is asked for the pixels as they are stored.
  if (TIFFReadRGBAImageOriented(tiff.get(), width, height,
                                static_cast<std::uint32_t*>(pixels.mutable_data_ptr()), orientation,
                                /*stop_on_error=*/1) == 0)
    throw std::invalid_argument("its TIFF data is damaged");
  // The colours come multiplied by their opacity.
  return upright((pixels.narrow(2, 0, 3).to(at::kShort) + (kWhite - pixels.narrow(2, 3, 1)))
                     .clamp_max(kWhite)
                     .to(at::kByte),
                 orientation);
}

/// Of an animation, the first frame.
at::Tensor decode_with_gd(std::string bytes, decltype(&gdImageCreateFromGifPtr) create) {
  static std::once_flag silenced;
  std::call_once(silenced, gdSetErrorMethod, [](int, const char*, va_list) {});
  const std::unique_ptr<gdImage, decltype(&gdImageDestroy)> image(
      create(static_cast<int>(bytes.size()), bytes.data()), gdImageDestroy);
  if (!image) throw std::invalid_argument("it is damaged, or a rare kind of BMP or GIF");
  const at::Tensor pixels = new_pixels(image->sy, image->sx, 3);
  auto* to = pixels.mutable_data_ptr<std::uint8_t>();
  for (int y = 0; y < image->sy; ++y) {
    for (int x = 0; x < image->sx; ++x) {
      const int pixel = gdImageGetTrueColorPixel(image.get(), x, y);
      const bool clear = image->trueColor == 0 && gdTrueColorGetAlpha(pixel) == gdAlphaTransparent;
      for (const int colour :
           {gdTrueColorGetRed(pixel), gdTrueColorGetGreen(pixel), gdTrueColorGetBlue(pixel)})
        *to++ = clear ? kWhite : colour;
    }
  }
  return pixels;
}

at::Tensor decode(std::string_view bytes) {
  const std::span raw(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  if (bytes.starts_with("\xFF\xD8")) return decode_jpeg(raw);
  if (bytes.starts_with("\x89PNG")) return decode_png(raw);
  if (bytes.starts_with("RIFF")) return decode_webp(raw);
  if (bytes.starts_with("II") || bytes.starts_with("MM")) return decode_tiff(bytes);
  if (bytes.starts_with("BM")) return decode_with_gd(std::string(bytes), gdImageCreateFromBmpPtr);
  if (!bytes.starts_with("GIF8"))
    throw std::invalid_argument("it is no JPEG, PNG, WebP, BMP, TIFF or GIF image");
  // libgd would fill in the rest of a GIF that is cut short.
  if (bytes.rfind(std::string_view("\0;", 2)) == std::string_view::npos)
    throw std::invalid_argument("it ends early");
  return decode_with_gd(std::string(bytes), gdImageCreateFromGifPtr);
}

}  // namespace

at::Tensor decode_image(std::string_view bytes) { return decode(bytes).permute({2, 0, 1}); }

}  // namespace baton
