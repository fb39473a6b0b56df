/* Pixel formats, and the geometry of an image's planes. */
#ifndef CS_IMAGE_H
#define CS_IMAGE_H

#include "base/status.h"

/* Room for "1048576x1048576:i420_10". */
#define CS_IMAGE_LABEL_BYTES 32

/* Checks a caller's or peer's image, and fills in the fields that follow from the others. */
cushare_status cs_image_complete(cushare_image *image);
/* Zeroes what only a later version can have set. Returns false if that includes the format. */
bool cs_image_drop_unknown(cushare_image *image);

/* The rest take an image that has been completed. */
cushare_status cs_image_check_fit(const cushare_image *image, uint64_t data_bytes);
void cs_image_plane_tensor(const cushare_image *image, uint32_t index, cushare_tensor *tensor);
/* Such as "1920x1080:nv12". */
void cs_image_label(const cushare_image *image, char label[CS_IMAGE_LABEL_BYTES]);

#endif
