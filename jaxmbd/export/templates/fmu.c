/* The FMI 2.0 co-simulation interface round model.h. It keeps nothing outside its instances.
 *
 * A shared library with plain function names needs no other header:
 *
 *     cc -std=c99 -O2 -shared -fPIC -DWITHOUT_FMI_HEADERS <this file> -o <library> -lm
 *
 * Never add -ffast-math or its like: failures are found by their NaNs, and rounding is relied on.
 */

#include <stdlib.h>
#include <string.h>

#ifdef WITHOUT_FMI_HEADERS
#include "fmi_types.h"
#else
#if !defined(FMI2_FUNCTION_PREFIX) && !defined(FMI2_OVERRIDE_FUNCTION_PREFIX)
#define FMI2_FUNCTION_PREFIX MODEL_PREFIX
#endif
#include "fmi2Functions.h"
#endif

#include "instance.h"

FMI2_Export const char *fmi2GetTypesPlatform(void) { return "default"; }

FMI2_Export const char *fmi2GetVersion(void) { return "2.0"; }

FMI2_Export fmi2Status fmi2Reset(void *component)
{
    Instance *instance = component;
    REQUIRE(instance, ~0);
    memset(&instance->state, 0, sizeof instance->state);
    memcpy(instance->state.values, start_values, sizeof start_values);
    instance->state.mode = INSTANTIATED;
    instance->state.span[1] = DURATION;
    return fmi2OK;
}

FMI2_Export void *fmi2Instantiate(const char *name, fmi2Type type, const char *guid,
                                  const char *resources, const fmi2CallbackFunctions *host,
                                  int is_visible, int is_logging)
{
    (void)resources, (void)is_visible, (void)is_logging;
    Instance *instance = name && host ? calloc(1, sizeof(Instance) + strlen(name) + 1) : NULL;
    if (!instance) return NULL;
    strcpy(instance->name, name);
    instance->host = *host;
    instance->state.mode = INSTANTIATED;
    if (type != fmi2CoSimulation || !guid || strcmp(guid, GUID) != 0) {
        fail(instance, "This FMU is for co-simulation only, with the GUID " GUID ".", "");
        free(instance);
        return NULL;
    }
    fmi2Reset(instance);
    return instance;
}

FMI2_Export void fmi2FreeInstance(void *component) { free(component); }

/* The host's tolerance is not taken, because ours is a share of the tightest clearance. */
FMI2_Export fmi2Status fmi2SetupExperiment(void *component, int has_tolerance, double tolerance,
                                           double start, int has_stop, double stop)
{
    Instance *instance = component;
    (void)has_tolerance, (void)tolerance;
    REQUIRE(instance, INSTANTIATED);
    instance->state.time = start;
    /* The shortest step is a share of this length, and some hosts give a huge one for "no end". */
    const double longest = fmax(DURATION, 1000);
    instance->state.span[1] = has_stop && stop > start ? fmin(stop - start, longest) : DURATION;
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2EnterInitializationMode(void *component)
{
    Instance *instance = component;
    REQUIRE(instance, INSTANTIATED);
    instance->state.mode = INITIALISING;
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2ExitInitializationMode(void *component)
{
    Instance *instance = component;
    REQUIRE(instance, INITIALISING);
    instance->state.mode = RUNNING;
    return settle(instance);
}

FMI2_Export fmi2Status fmi2DoStep(void *component, double time, double size, int is_final)
{
    Instance *instance = component;
    (void)is_final;
    REQUIRE(instance, RUNNING);
    State *s = &instance->state;
    if (!(size > 0 && isfinite(size) && fabs(time - s->time) <= 1e-6 * size + 1e-9 * fabs(time))) {
        return fail(instance, "A step must be positive, and begin where the last one ended.", "");
    }
    if (settle(instance) != fmi2OK) return fmi2Error;
    Point *next = &s->points[!s->current];
    const double target = time + size - s->span[0];
    double fault[4];
    advance(s->values, s->span, s->origin, s->points[s->current].cursor, &target, next->motion,
            next->cursor, fault, &instance->scratch.advance);
    if (accept_point(instance, fault) != fmi2OK) return fmi2Error;
    s->time = time + size;
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2Terminate(void *component)
{
    Instance *instance = component;
    REQUIRE(instance, RUNNING | FAILED);
    if (instance->state.mode == RUNNING) instance->state.mode = TERMINATED;
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2GetReal(void *component, const unsigned references[], size_t count,
                                   double values[])
{
    Instance *instance = component;
    REQUIRE(instance, ~0);
    for (size_t i = 0; i < count; i++) {
        if (references[i] < VALUE_COUNT) {
            values[i] = instance->state.values[references[i]];
        } else if (references[i] < VALUE_COUNT + OUTPUT_COUNT) {
            if (update_outputs(instance) != fmi2OK) return fmi2Error;
            values[i] = instance->state.outputs[references[i] - VALUE_COUNT];
        } else {
            return fail(instance, "No variable has that value reference.", "");
        }
    }
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2SetReal(void *component, const unsigned references[], size_t count,
                                   const double values[])
{
    Instance *instance = component;
    REQUIRE(instance, INSTANTIATED | INITIALISING | RUNNING);
    State *s = &instance->state;
    for (size_t i = 0; i < count; i++) {
        if (references[i] >= VALUE_COUNT) {
            return fail(instance, "No input or parameter has that value reference.", "");
        }
        if (s->values[references[i]] == values[i]) continue;
        if (s->mode == RUNNING && (int)references[i] >= INPUT_COUNT) {
            return fail(instance, " is a parameter, so it cannot change during a run.",
                        variable_names[references[i]]);
        }
        s->values[references[i]] = values[i];
        s->needs_restart = true;
        s->is_assembled = s->mode == RUNNING;
    }
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2GetFMUstate(void *component, void **saved)
{
    Instance *instance = component;
    REQUIRE(instance, ~0);
    if (!*saved && !(*saved = malloc(sizeof(State)))) return fail(instance, "Out of memory.", "");
    memcpy(*saved, &instance->state, sizeof(State));
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2SetFMUstate(void *component, void *saved)
{
    Instance *instance = component;
    REQUIRE(instance, saved ? ~0 : 0);
    memcpy(&instance->state, saved, sizeof(State));
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2FreeFMUstate(void *component, void **saved)
{
    (void)component;
    if (saved) {
        free(*saved);
        *saved = NULL;
    }
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2GetRealStatus(void *component, const fmi2StatusKind kind, double *value)
{
    Instance *instance = component;
    REQUIRE(instance, ~0);
    if (kind != fmi2LastSuccessfulTime) return fmi2Discard;
    *value = instance->state.time;
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2GetBooleanStatus(void *component, const fmi2StatusKind kind, int *value)
{
    (void)component;
    if (kind != fmi2Terminated) return fmi2Discard;
    *value = 0;
    return fmi2OK;
}

/* Errors are always logged, and nothing else ever is. */
FMI2_Export fmi2Status fmi2SetDebugLogging(void *component, int is_on, size_t count,
                                           const char *const categories[])
{
    (void)component, (void)is_on, (void)count, (void)categories;
    return fmi2OK;
}

/* The standard asks for the remaining functions even where the description does not offer them. */

static fmi2Status lacking(void *component, const char *function)
{
    return component ? fail(component, " is not offered by this FMU.", function) : fmi2Error;
}

#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif

#define NOT_OFFERED(function, ...)                                                                 \
    FMI2_Export fmi2Status function(void *c, __VA_ARGS__) { return lacking(c, __func__); }
#define NO_VARIABLES(function, type)                                                               \
    FMI2_Export fmi2Status function(void *c, const unsigned r[], size_t n, type x[])               \
    {                                                                                              \
        return n ? lacking(c, __func__) : fmi2OK;                                                  \
    }
#define NO_STATUS(function, type)                                                                  \
    FMI2_Export fmi2Status function(void *c, fmi2StatusKind k, type *x) { return fmi2Discard; }

NO_VARIABLES(fmi2GetInteger, int)
NO_VARIABLES(fmi2GetBoolean, int)
NO_VARIABLES(fmi2GetString, const char *)
NO_VARIABLES(fmi2SetInteger, const int)
NO_VARIABLES(fmi2SetBoolean, const int)
NO_VARIABLES(fmi2SetString, const char *const)
NO_STATUS(fmi2GetStatus, fmi2Status)
NO_STATUS(fmi2GetIntegerStatus, int)
NO_STATUS(fmi2GetStringStatus, const char *)
NOT_OFFERED(fmi2SerializedFMUstateSize, void *saved, size_t *size)
NOT_OFFERED(fmi2SerializeFMUstate, void *saved, char bytes[], size_t size)
NOT_OFFERED(fmi2DeSerializeFMUstate, const char bytes[], size_t size, void **saved)
NOT_OFFERED(fmi2GetDirectionalDerivative, const unsigned y[], size_t m, const unsigned x[],
            size_t n, const double dx[], double dy[])
NOT_OFFERED(fmi2SetRealInputDerivatives, const unsigned r[], size_t n, const int orders[],
            const double x[])
NOT_OFFERED(fmi2GetRealOutputDerivatives, const unsigned r[], size_t n, const int orders[],
            double x[])

FMI2_Export fmi2Status fmi2CancelStep(void *component) { return lacking(component, __func__); }
