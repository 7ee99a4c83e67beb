/* WEIGHTPOOL_VERIFY=file: the keeper remembers the digests of parts of files, which spares later
 * processes reading them. Nothing here needs the lock, or does anything without the setting.
 *
 * A *name* stands for some bytes at their place in a page. It comes from their file and offset, or
 * for a fill or a small piece from the bytes. The keeper has, by the name of a whole page or of a
 * piece, and by the sum of the names of all of a page's pieces, the digest of that page. */
#pragma once

#include "shim/digest/digest.h"
#include "shim/space/contents.h"

/* Names the part of a file that some host memory shows, in a way that changes with its bytes. */
struct origin {
    struct digest file; /* of its device, inode, size, mtime and ctime */
    uint64_t offset;
};

/* The bytes of an upload for a part of one page. The last three are zero unless they are a file's.
 */
struct source {
    struct piece piece;
    const char *bytes; /* NULL for a fill */
    struct origin origin;
    struct digest name;
    struct digest page; /* the digest of a page that has them there, if one is known */
};

/* Before the hashing begins: fills in what the keeper has, for the whole pages and for the pieces
 * before and after them, which may be empty. Returns what to pass to recall_teach(), which is zero
 * unless the other pages will be worth remembering. */
struct origin recall_facts(struct hashing *hashing, struct source ends[2]);

/* After the hashing has ended, while the bytes are still the program's source. */
void recall_teach(struct origin origin, const struct hashing *hashing);

/* Adds a piece. `copy` is where its bytes have just been copied to, or NULL. */
void recipe_add(struct recipe *recipe, const struct source *source, const char *copy);

/* The digest of a page that was made of the same pieces, or zero. */
struct digest recipe_recall(const struct recipe *recipe);

/* After its page was digested. */
void recipe_teach(const struct recipe *recipe, struct page_facts facts);
