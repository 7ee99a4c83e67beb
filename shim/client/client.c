#include "shim/client/client.h"

#include <errno.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shim/arbiter/lock.h"
#include "shim/base/thread.h"
#include "shim/client/spawn.h"

static struct {
    pthread_mutex_t mutex;
    struct kept_descriptor socket, token;
    struct digest id;
    struct failure loss;
    /* The keeper has let a deadline pass. While that stands, `socket` holds a HELLO that it has yet
     * to answer, and nobody waits for it. */
    bool silent;
    ino_t socket_file; /* of the keeper that was dialled last */
    _Atomic bool connected;
    _Atomic uint64_t keeper, seed, fault_level;
} client = {.mutex = PTHREAD_MUTEX_INITIALIZER};

/* If the program closed the descriptor, a new token is made. The old mapping stays, so a keeper
 * that has the old token still sees us alive. */
static int token(struct failure *failure) {
    if (descriptor_of(&client.token) >= 0)
        return client.token.number;
    void *mapping = MAP_FAILED;
    descriptor_hold_forks();
    if (descriptor_keep(&client.token, memfd_create("weightpool", MFD_CLOEXEC | MFD_ALLOW_SEALING)))
        mapping = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, client.token.number, 0);
    bool made = mapping != MAP_FAILED && madvise(mapping, 1, MADV_DONTFORK) == 0;
    descriptor_allow_forks();
    if (made)
        return client.token.number;
    fail(failure, "cannot make a token for the keeper: %m");
    descriptor_drop(&client.token);
    return -1;
}

/* Sets errno to ECONNREFUSED if the keeper left meanwhile. */
static bool take_welcome(int result, const struct message *reply, struct failure *failure) {
    client.silent = result == -ETIMEDOUT;
    if (!result && reply->header.status == REPLY_OK) {
        atomic_compare_exchange_strong(&client.seed, &(uint64_t){0}, reply->body.welcome.seed);
        if (!client.keeper)
            client.fault_level = MIN(reply->body.welcome.fault_level, FAULT_AGAIN);
        client.keeper = reply->body.welcome.keeper;
        client.connected = true;
        return true;
    }
    message_explain(result, reply, settings.directory, failure);
    if (!client.silent)
        descriptor_drop(&client.socket);
    errno = result == -EPIPE || result == -ECONNRESET ? ECONNREFUSED : EPROTO;
    return false;
}

static bool greet(struct failure *failure) {
    struct message message =
        MESSAGE(REQUEST_HELLO, .body.hello = {.client = client_name(),
                                              .model = model_own()->key,
                                              .seals_at_once = settings_seal_at_once(),
                                              .linger = settings.linger});
    memcpy(message.body.hello.label, model_own()->label, sizeof message.body.hello.label);
    message.descriptor = token(failure);
    if (message.descriptor < 0) {
        descriptor_drop(&client.socket);
        return false;
    }
    const int64_t deadline = clock_now() + (client.silent ? 0 : REQUEST_DEADLINE);
    return take_welcome(message_exchange(client.socket.number, &message, deadline), &message,
                        failure);
}

static bool look_for_welcome(struct failure *failure) {
    struct message reply = {0};
    const int result = message_receive(client.socket.number, &reply, TO_CLIENT);
    return take_welcome(result == -EAGAIN ? -ETIMEDOUT : result, &reply, failure);
}

static bool dial(const struct directory *directory, struct failure *failure) {
    /* A keeper that was stopped may have been replaced, with its directory. */
    const ino_t socket_file = directory_inode(directory, SOCKET_NAME);
    client.silent &= socket_file == client.socket_file;
    client.socket_file = socket_file;
    if (client.silent && descriptor_of(&client.socket) >= 0)
        return look_for_welcome(failure);
    descriptor_drop(&client.socket);
    return descriptor_keep(&client.socket, directory_connect(directory, failure)) && greet(failure);
}

static bool nobody_listens(void) {
    return errno == ENOENT || errno == ECONNREFUSED || errno == EAGAIN;
}

static bool start_and_dial(const struct directory *directory, struct failure *failure) {
    const int64_t deadline = clock_now() + KEEPER_START_DEADLINE;
    for (int64_t next_start = 0, pause = 1; clock_now() < deadline; pause = MIN(pause + 1, 20)) {
        if (clock_now() >= next_start && !lock_is_busy_in(directory->path, LOCK_KEEPER, 1)) {
            if (!spawn_keeper(settings.directory, failure))
                return false;
            next_start = clock_now() + KEEPER_START_INTERVAL;
        }
        clock_sleep(pause);
        if (dial(directory, failure)) {
            if (next_start && spawn_is_mortal() && FIRST_TIME())
                log_warn("started a keeper that will die with this container or service, and the "
                         "weights with it; run `weightpool keep` separately to survive restarts");
            return true;
        }
        if (!nobody_listens())
            return false;
    }
    return fail(failure, "no keeper came up in %s within 5 s (`weightpool keep` shows why)",
                settings.directory);
}

static bool connect_locked(bool start, struct failure *failure) {
    if (client.connected)
        return true;
    DIRECTORY_SCOPE(directory, settings.directory, start, failure);
    if (directory.descriptor < 0)
        return false;
    if (!dial(&directory, failure) && nobody_listens() && start && !settings.external_keeper)
        start_and_dial(&directory, failure);
    return client.connected;
}

bool client_connect(bool start, struct failure *failure) {
    if (client.connected)
        return true;
    MUTEX_SCOPE(&client.mutex);
    return connect_locked(start, failure);
}

bool client_is_connected(void) {
    return client.connected;
}

static void make_name(void) {
    client.id = digest_unique();
}

struct digest client_name(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_name);
    /* Children that were forked before CUDA was used may have the same number. */
    return (struct digest){client.id.low, client.id.high ^ (uint64_t)getpid()};
}

bool client_has_hung_up(void) {
    MUTEX_SCOPE(&client.mutex);
    struct pollfd watched = {.fd = descriptor_of(&client.socket)};
    return !client.connected || watched.fd < 0 || poll(&watched, 1, 0) > 0;
}

enum fault_level client_fault_level(void) {
    return (enum fault_level)client.fault_level;
}

uint64_t client_keeper(void) {
    return client.keeper;
}

struct failure client_last_loss(void) {
    MUTEX_SCOPE(&client.mutex);
    return client.loss;
}

uint64_t client_seed(void) {
    if (!client.seed)
        atomic_compare_exchange_strong(&client.seed, &(uint64_t){0}, digest_host_seed());
    return client.seed;
}

static int exchange(struct message *message, uint64_t keeper) {
    if (!client.connected || (keeper && keeper != client.keeper))
        return -ENOTCONN;
    int socket = descriptor_of(&client.socket);
    int result =
        socket < 0 ? -EPIPE : message_exchange(socket, message, clock_now() + REQUEST_DEADLINE);
    if (result == -EMFILE || (!result && message->header.status == REPLY_EXHAUSTED))
        return result;
    if (result || message->header.status >= REPLY_WRONG_VERSION) {
        /* A late reply must not be taken for the next request's. */
        message_explain(result, message, settings.directory, &client.loss);
        client.connected = false;
        client.silent = result == -ETIMEDOUT;
        descriptor_drop(&client.socket);
    }
    return result;
}

static int exchange_or_reconnect(struct message *message, uint64_t *keeper) {
    MUTEX_SCOPE(&client.mutex);
    int result = exchange(message, *keeper);
    if (result == -EPIPE && connect_locked(false, FAILURE_IGNORED))
        result = exchange(message, *keeper);
    *keeper = client.keeper;
    if (result == -ETIMEDOUT)
        connect_locked(false, FAILURE_IGNORED);
    return result;
}

enum delivery client_request(struct message *message, uint64_t *keeper) {
    if (!client.connected)
        return DELIVERY_REFUSED;
    thread_expect_nobody_waits("ask the keeper");
    const int result = exchange_or_reconnect(message, keeper);

    if (result == -EMFILE) {
        /* The reply is whole but for the descriptor, so the caller can give back its reference. */
        message->descriptor = -1;
        return DELIVERY_ANSWERED;
    }
    if (result)
        return result == -EPIPE || result == -ENOTCONN ? DELIVERY_REFUSED : DELIVERY_UNKNOWN;
    return message->header.status < REPLY_WRONG_VERSION ? DELIVERY_ANSWERED : DELIVERY_REFUSED;
}

void client_forget(void) {
    client.connected = false;
    descriptor_drop(&client.socket);
    descriptor_drop(&client.token);
}

static bool visit(int socket, struct message *message, int64_t deadline) {
    return message_exchange(socket, message, deadline) == 0 && message->header.status == REPLY_OK;
}

struct usage_reply visit_usage(const char *path, struct digest model, struct gpu_id gpu) {
    struct usage_reply usage = {.since_death = FOREVER};
    struct directory directory;
    if (!directory_open(&directory, path, false, FAILURE_IGNORED))
        return usage;
    const int socket = directory_connect(&directory, FAILURE_IGNORED);
    directory_close(&directory);
    if (socket < 0)
        return usage;

    const int64_t deadline = clock_now() + VISIT_DEADLINE;
    struct message message = MESSAGE(REQUEST_HELLO, .body.hello.model = model);
    if (visit(socket, &message, deadline)) {
        message_init(&message, REQUEST_USAGE);
        message.body.gpu = gpu;
        if (visit(socket, &message, deadline))
            usage = message.body.usage;
    }
    close(socket);
    return usage;
}
