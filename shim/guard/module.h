/* Tells modules apart, because generated kernels that differ often have one name. */
#pragma once

#include "shim/base/digest.h"

/* Of a CUmodule or CUlibrary. Zero if its loading was not seen. */
struct digest module_digest(const void *module);

/* Of PTX text, a cubin or a fat binary that the driver has accepted. Needs no lock. */
struct digest module_digest_image(const void *image);

/* Of the file that one was loaded from. Needs no lock. */
struct digest module_digest_file(const char *path);

/* Takes over `digest`, which came from malloc. NULL forgets the module. */
void module_note(const void *module, struct digest *digest);
