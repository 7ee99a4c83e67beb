#include "shim/settle/commit_requests.h"

#include "shim/base/thread.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct commit_requests requests;

struct commit_requests commit_requests_read(void) {
    MUTEX_SCOPE(&mutex);
    return requests;
}

void commit_requests_note_count(uint64_t keeper, uint64_t count) {
    MUTEX_SCOPE(&mutex);
    if (requests.keeper != keeper)
        requests = (struct commit_requests){.keeper = keeper, .done = requests.keeper ? 0 : count};
    requests.wanted = count;
}

void commit_requests_note_served(struct commit_requests served, bool succeeded) {
    MUTEX_SCOPE(&mutex);
    if (requests.keeper != served.keeper)
        return;
    requests.done = served.wanted;
    if (!succeeded)
        requests.failed = served.wanted;
}
