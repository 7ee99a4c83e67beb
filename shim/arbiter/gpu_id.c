#include "shim/arbiter/gpu_id.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

bool gpu_id_parse(const char *text, struct gpu_id *gpu) {
    static const char digits[] = "0123456789abcdef";
    if (strncasecmp(text, "GPU-", 4) == 0 || strncasecmp(text, "MIG-", 4) == 0)
        text += 4;
    *gpu = (struct gpu_id){0};
    size_t count = 0;
    for (; *text; text++) {
        if (*text == '-')
            continue;
        const char *digit = strchr(digits, tolower((unsigned char)*text));
        if (!digit || count == 2 * sizeof gpu->bytes)
            return false;
        gpu->bytes[count / 2] = (uint8_t)(gpu->bytes[count / 2] << 4 | (digit - digits));
        count++;
    }
    return count == 2 * sizeof gpu->bytes;
}

bool gpu_id_equal(struct gpu_id a, struct gpu_id b) {
    return memcmp(&a, &b, sizeof a) == 0;
}

bool gpu_id_selects(struct gpu_id selection, struct gpu_id gpu) {
    return gpu_id_equal(selection, (struct gpu_id){0}) || gpu_id_equal(selection, gpu);
}
