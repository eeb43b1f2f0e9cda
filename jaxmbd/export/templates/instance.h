/* One instance of the FMU, and how it keeps its motion and outputs up to date. */

#include "model.h"

typedef enum { INSTANTIATED = 1, INITIALISING = 2, RUNNING = 4, TERMINATED = 8, FAILED = 16 } Mode;

typedef struct {
    double motion[MOTION_SIZE];
    double cursor[CURSOR_SIZE];
} Point;

/* All that decides what an instance does next. */
typedef struct {
    Mode mode;
    bool is_assembled, needs_restart, is_measured;
    double values[VALUE_COUNT], outputs[OUTPUT_COUNT];
    double time;
    double span[2]; /* the time of the latest start, and the length of the whole run */
    double origin[MOTION_SIZE];
    Point points[2]; /* a call that fails leaves the current one as it was */
    int current;
} State;

typedef struct {
    State state;
    Scratch scratch;
    fmi2CallbackFunctions host;
    char name[];
} Instance;

static fmi2Status fail(Instance *instance, const char *message, const char *subject)
{
    instance->state.mode = FAILED;
    if (instance->host.logger) {
        instance->host.logger(instance->host.componentEnvironment, instance->name, fmi2Error,
                              "logStatusError", "%s%s", subject, message);
    }
    return fmi2Error;
}

#define REQUIRE(instance, modes)                                                                   \
    if (!(instance)) return fmi2Error;                                                             \
    if (!((instance)->state.mode & (modes)))                                                       \
    return fail(instance, " cannot be called in the instance's present state.", __func__)

/* Take the point that the model has just filled, unless it reports a fault. */
static fmi2Status accept_point(Instance *instance, const double *fault)
{
    if (fault[0] != 0) {
        char text[2048] = "The solver failed.";
        explain(fault, text, sizeof text);
        return fail(instance, text, "");
    }
    instance->state.current ^= 1;
    instance->state.is_measured = false;
    return fmi2OK;
}

/* Bring the current point into line with whatever the host has set. */
static fmi2Status settle(Instance *instance)
{
    State *s = &instance->state;
    double fault[4];
    if (!s->is_assembled) {
        Point *next = &s->points[!s->current];
        s->span[0] = s->time;
        assemble(s->values, s->span, s->origin, next->motion, next->cursor, fault,
                 &instance->scratch.assemble);
        if (accept_point(instance, fault) != fmi2OK) return fmi2Error;
        s->is_assembled = s->needs_restart = true;
    }
#if INPUT_COUNT
    if (s->needs_restart) {
        Point *next = &s->points[!s->current];
        s->span[0] = s->time;
        memcpy(s->origin, s->points[s->current].motion, sizeof s->origin);
        restart(s->values, s->span, s->origin, next->motion, next->cursor, fault,
                &instance->scratch.restart);
        if (accept_point(instance, fault) != fmi2OK) return fmi2Error;
    }
#endif
    s->needs_restart = false;
    return fmi2OK;
}

static fmi2Status update_outputs(Instance *instance)
{
    State *s = &instance->state;
    if (s->mode == INSTANTIATED || (s->mode == FAILED && (!s->is_assembled || s->needs_restart))) {
        return fail(instance, "The outputs have no values in the instance's present state.", "");
    }
    if (settle(instance) != fmi2OK) return fmi2Error;
    if (!s->is_measured) {
        const double elapsed = s->time - s->span[0];
        measure(s->values, s->span, s->origin, s->points[s->current].motion, &elapsed, s->outputs,
                &instance->scratch.measure);
        for (int i = 0; i < OUTPUT_COUNT; i++) {
            if (!isfinite(s->outputs[i])) {
                return fail(instance, " is NaN or infinite.", variable_names[VALUE_COUNT + i]);
            }
        }
        s->is_measured = true;
    }
    return fmi2OK;
}
