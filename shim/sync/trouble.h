/* What has gone wrong in this process, for stderr and for `status`. None of this needs the lock. */
#pragma once

#include "shim/gpu/driver.h"

/* Notes trouble of ours for `status`, and says so once. */
void trouble_report(const struct failure *failure);
/* The same for a CUresult: "cannot `action`: CUDA_ERROR_...". */
void trouble_report_result(const char *action, CUresult result);
/* The same without a line. NULL clears it. */
void trouble_note(const struct failure *failure);

/* Trouble with the keeper is kept apart, since it ends when a keeper answers. NULL clears it. */
void trouble_report_keeper(const struct failure *failure);
void trouble_note_keeper(const struct failure *failure);
struct failure trouble_with_keeper(void);

/* Any other trouble, or else that. Empty if there is none. */
struct failure trouble_current(void);

/* Explains an illegal address and marks the model, the first time. Returns `result`. */
CUresult trouble_explain_fault(CUresult result);
