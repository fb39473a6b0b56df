#include "formats/file_kind.h"
#include "shared/support.h"

#include <string.h>

#define CONVERT "convert it to safetensors"
#define CONVERT_OR_TRANSFORMERS CONVERT ", or load its model with cushare.torch.from_pretrained()"
#define START(text) text, sizeof(text) - 1

static const struct {
    size_t offset;
    const char *start;
    size_t length;
    const char *explanation;
} kinds[] = {
    {0, START("PK\3\4"),
     "a zip archive, such as a PyTorch checkpoint or an .npz file; " CONVERT_OR_TRANSFORMERS},
    {0, START("\x80\2"), "a pickle, such as an old PyTorch checkpoint; " CONVERT_OR_TRANSFORMERS},
    {0, START("\x80\3"), "a Python pickle; " CONVERT},
    {0, START("\x80\4\x95"), "a Python pickle; " CONVERT},
    {0, START("\x80\5\x95"), "a Python pickle; " CONVERT},
    {0, START("GGUF"), "a GGUF file; use the model's safetensors release"},
    {0, START("version https://git-lfs"),
     "a Git LFS pointer, not the data; run `git lfs pull` in its repository"},
    {0, START("\x89HDF"), "an HDF5 file, such as a Keras model; " CONVERT},
    {4, START("TFL3"), "a TensorFlow Lite model; " CONVERT},
    {0, START("\x1f\x8b"), "compressed with gzip; unpack it first"},
    {0, START("\x28\xb5\x2f\xfd"), "compressed with Zstandard; unpack it first"},
    {0, START("\3757zXZ"), "compressed with xz; unpack it first"},
    {257, START("ustar"), "a tar archive; unpack it first"},
    {0, START("\0\5\x16\7"), "the metadata that macOS keeps beside a file; drop its \"._\""},
    {0, START("\0\0\0\0\0\0\0\0"),
     "zeros at its start, as an unfinished download is; fetch it again"},
    {0, START("<"), "a web page, which a failed download leaves; fetch the file itself"},
    {0, START("{"), "JSON, and an index of shards must have a name that ends in .json"},
    {0, START("\x08"), "a protocol buffer, such as an ONNX model; " CONVERT},
};

const char *file_kind_explain(const char *start, size_t bytes) {
    for (size_t i = 0; i < CS_COUNT(kinds); i++) {
        if (kinds[i].offset + kinds[i].length <= bytes &&
            memcmp(start + kinds[i].offset, kinds[i].start, kinds[i].length) == 0) {
            return kinds[i].explanation;
        }
    }
    return NULL;
}
