/* Ollama keeps a model's weights in blobs/sha256-DIGEST, and a manifest for each of its names in
 * manifests/HOST/NAMESPACE/NAME/TAG beside that folder. */
#pragma once

#include "shim/settings.h"

/* If the path is a blob that manifests refer to, writes as many of their names as fit, in the form
 * of `ollama list`: "chat:latest, llama3:8b". Otherwise it leaves the label alone.
 *
 * The blob's own name goes into the label's last bytes, behind its NUL, where nothing shows it and
 * any keeper passes it on. So a label is copied whole. */
void ollama_label(const char *path, char label[LABEL_CAPACITY]);

/* Whether such a label has this name, whose tag may be left out if it is "latest", or is that
 * of this blob. */
bool ollama_label_has(const char label[LABEL_CAPACITY], const char *name);
