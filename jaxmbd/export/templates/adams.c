/* User subroutines for Adams Solver, written by jaxmbd. The dataset must be in SI units.
 *
 *   GFORCE, SFORCE  USER(element, follower marker, base marker, ground marker, first DIFF)
 *   DIFF            USER(the same five, which of the element's states from 0)
 *   MOTION          USER(element)
 *
 * An element's DIFFs have consecutive ids. A GFORCE acts at the follower marker, reacts on the
 * base's part, and is resolved in the ground marker. Nothing is kept between calls.
 */

#include <stdio.h>

#include "slv_c_utils.h" /* it comes with Adams */

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED
#endif

/* The measures are seven vectors in the ground's axes: the follower's separation, velocity and spin
 * relative to the base; the follower's x and y axes; and the base's. */
typedef struct {
    const char *name;
    void (*evaluate)(const double *time, const double *measures, const double *states,
                     double *result, double *rates);
    int results, states;
} Element;

/* The model goes here. */

typedef struct {
    double result[6], rates[MOST_STATES];
} Values;

static void stop(int id, const char *subject, const char *complaint)
{
    char message[400];
    snprintf(message, sizeof message, "%.300s %s", subject, complaint);
    c_errmes(1, message, id, "STOP");
}

/* At these values of iflag, Adams destroys, saves or restores the element, and wants no result. */
static bool is_housekeeping(int iflag) { return iflag == 5 || iflag == 7 || iflag == 9; }

static const Element *find(int id, const double *user, int given, int needed, int results)
{
    const int count = (int)(sizeof elements / sizeof *elements);
    if (given == needed && user[0] >= 1 && user[0] <= count) {
        const Element *element = &elements[(int)user[0] - 1];
        if (results ? element->results == results : user[5] >= 0 && user[5] < element->states) {
            return element;
        }
    }
    stop(id, "USER(...)", "does not match an element of this library.");
    return NULL;
}

static void evaluate(const Element *element, int id, double time, const double *measures,
                     const double *states, Values *values)
{
    element->evaluate(&time, measures, states, values->result, values->rates);
    bool is_finite = true;
    for (int i = 0; i < element->results; i++) is_finite &= isfinite(values->result[i]) != 0;
    for (int i = 0; i < element->states; i++) is_finite &= isfinite(values->rates[i]) != 0;
    if (!is_finite) stop(id, element->name, "gave a value that is NaN or infinite.");
}

/* Adams learns what a load depends on from the calls that it makes while iflag is set. Every
 * measure is then zero, so all the calls come first, and nothing is computed from them. */
static Values respond(const Element *element, int id, const double *user, double time, int iflag)
{
    Values values = {{0}, {0}};
    if (!element) return values;
    const int i = (int)user[1], j = (int)user[2], ground = (int)user[3];
    const struct {
        const char *name;
        int markers[4], count;
    } wanted[7] = {
        {"TDISP", {i, j, ground}, 3}, {"TVEL", {i, j, ground, j}, 4}, {"RVEL", {i, j, ground}, 3},
        {"UVX", {i, ground}, 2},      {"UVY", {i, ground}, 2},        {"UVX", {j, ground}, 2},
        {"UVY", {j, ground}, 2},
    };
    double measures[21] = {0}, states[MOST_STATES] = {0};
    int count = 0, error = 0, any_error = 0;
    for (int k = 0; k < 7; k++) {
        c_sysary(wanted[k].name, wanted[k].markers, wanted[k].count, measures + 3 * k, &count,
                 &error);
        any_error |= error;
    }
    for (int k = 0; k < element->states; k++) {
        const int diff = (int)user[4] + k;
        c_sysfnc("DIF", &diff, 1, states + k, &error);
        any_error |= error;
    }
    if (any_error) {
        stop(id, element->name, "cannot read its markers or its DIFFs.");
    } else if (!iflag) {
        evaluate(element, id, time, measures, states, &values);
    }
    return values;
}

EXPORTED void Gfosub(const struct sAdamsGforce *force, double time, int dflag, int iflag,
                     double *result)
{
    (void)dflag;
    if (is_housekeeping(iflag)) return;
    const Element *element = find(force->ID, force->PAR, force->NPAR, 5, 6);
    const Values values = respond(element, force->ID, force->PAR, time, iflag);
    for (int i = 0; i < 6; i++) result[i] = values.result[i];
}

EXPORTED void Sfosub(const struct sAdamsSforce *force, double time, int dflag, int iflag,
                     double *result)
{
    (void)dflag;
    if (is_housekeeping(iflag)) return;
    const Element *element = find(force->ID, force->PAR, force->NPAR, 5, 1);
    *result = respond(element, force->ID, force->PAR, time, iflag).result[0];
}

EXPORTED void Difsub(const struct sAdamsDiff *diff, double time, int dflag, int iflag,
                     double *result)
{
    (void)dflag;
    if (is_housekeeping(iflag)) return;
    const Element *element = find(diff->ID, diff->PAR, diff->NPAR, 6, 0);
    const Values values = respond(element, diff->ID, diff->PAR, time, iflag);
    *result = element ? values.rates[(int)diff->PAR[5]] : 0;
}

/* `order` asks for the value, or for its first or second derivative. */
EXPORTED void Motsub(const struct sAdamsMotion *motion, double time, int order, int iflag,
                     double *result)
{
    if (is_housekeeping(iflag)) return;
    const Element *element = find(motion->ID, motion->PAR, motion->NPAR, 1, 3);
    Values values = {{0}, {0}};
    if (element && !iflag) evaluate(element, motion->ID, time, NULL, NULL, &values);
    *result = order >= 0 && order <= 2 ? values.result[order] : 0;
}
