#include "preload/libc.h"

#include <dlfcn.h>
#include <link.h>

#include "preload/binding.h"

/* The start of a DT_GNU_HASH table. The filter's words, the buckets and the chains follow. */
struct hash_header {
    uint32_t bucket_count, first_symbol, filter_words, filter_shift;
};

static const void *table_of(const struct link_map *file, Elf64_Sxword tag) {
    for (const Elf64_Dyn *entry = file->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) /* The loader relocates the entry unless it is read-only. */
            return (const void *)(entry->d_un.d_ptr +
                                  (entry->d_un.d_ptr < file->l_addr ? file->l_addr : 0));
    return NULL;
}

void *libc_lookup_function(const char *name) {
    /* dladdr1 lies in the same file as they do, which before glibc 2.34 is libdl. */
    struct link_map *file = NULL;
    if (!dladdr1(dladdr1, &(Dl_info){0}, (void **)&file, RTLD_DL_LINKMAP))
        return NULL;
    const struct hash_header *header = table_of(file, DT_GNU_HASH);
    const Elf64_Sym *symbols = table_of(file, DT_SYMTAB);
    const char *names = table_of(file, DT_STRTAB);
    if (!header || !symbols || !names)
        return NULL;
    const uint32_t *buckets = (const void *)((const uint64_t *)(header + 1) + header->filter_words);
    const uint32_t *chains = buckets + header->bucket_count;
    uint32_t hash = 5381;
    for (const char *next = name; *next; next++)
        hash = hash * 33 + (unsigned char)*next;
    for (uint32_t index = buckets[hash % header->bucket_count]; index; index++) {
        const char *rest = binding_past_prefix(names + symbols[index].st_name, name);
        if (rest && !*rest)
            return (void *)(file->l_addr + symbols[index].st_value);
        if (chains[index - header->first_symbol] & 1)
            break;
    }
    return NULL;
}
