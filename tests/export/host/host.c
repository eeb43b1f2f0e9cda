/* Adams' side of the interface, and Newton-Euler equations for the parts of a dataset.
 *
 * It shares no formula with jaxmbd. A part's state is its centre, its quaternion, and its velocity
 * and spin in the ground's axes. Part 0 is the ground.
 */

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "slv_c_utils.h"

typedef struct { double x, y, z; } V;
typedef struct { V at, axes[3], velocity, spin; } Frame;
typedef struct { double part; V at, axes[3]; } Marker;
typedef struct { double mass; V inertia[3]; } Part;
typedef struct { double kind, i, j, i_axis, j_axis, target[3]; } Row;
enum { ALONG, SQUARE, ANGLE, SPAN };

/* Python fills and reads these. */
Marker markers[200];
Part parts[20];
Row rows[120];
int is_setting_up, measures_read;
char complaint[500];

static Frame frames[20];
static V forces[20], torques[20];
static const double *diffs;
static int part_count;

static V add(V a, V b) { return (V){a.x + b.x, a.y + b.y, a.z + b.z}; }
static V times(double s, V a) { return (V){s * a.x, s * a.y, s * a.z}; }
static V sub(V a, V b) { return add(a, times(-1, b)); }
static double dot(V a, V b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
static V cross(V a, V b) { return (V){a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x}; }
static V from(const V *m, V a) { return add(add(times(a.x, m[0]), times(a.y, m[1])), times(a.z, m[2])); }
static V into(const V *m, V a) { return (V){dot(m[0], a), dot(m[1], a), dot(m[2], a)}; }
static V load(const double *a) { return (V){a[0], a[1], a[2]}; }
static void store(double *a, V v) { a[0] = v.x, a[1] = v.y, a[2] = v.z; }
static const V UNIT[3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};

static int part_of(int id) { return (int)markers[id].part; }

static Frame marker(int id)
{
    const Frame *part = &frames[part_of(id)];
    Frame found = *part;
    const V arm = from(part->axes, markers[id].at);
    found.at = add(part->at, arm);
    found.velocity = add(part->velocity, cross(part->spin, arm));
    for (int k = 0; k < 3; k++) found.axes[k] = from(part->axes, markers[id].axes[k]);
    return found;
}

void c_sysary(const char *name, const int *ids, int size, double *values, int *count, int *error)
{
    const Frame i = marker(ids[0]), j = marker(ids[1]);
    const V separation = sub(i.at, j.at);
    V value = {0, 0, 0};
    *count = 3, *error = 0, measures_read++;
    if (!strcmp(name, "TDISP") && size == 3) {
        value = into(marker(ids[2]).axes, separation);
    } else if (!strcmp(name, "TVEL") && size == 4) {
        const V carried = cross(marker(ids[3]).spin, separation);
        value = into(marker(ids[2]).axes, sub(sub(i.velocity, j.velocity), carried));
    } else if (!strcmp(name, "RVEL") && size == 3) {
        value = into(marker(ids[2]).axes, sub(i.spin, j.spin));
    } else if (!strncmp(name, "UV", 2) && size == 2) {
        value = into(j.axes, i.axes[name[2] - 'X']);
    } else {
        *error = 1;
    }
    store(values, times(!is_setting_up, value));
}

void c_sysfnc(const char *name, const int *ids, int size, double *value, int *error)
{
    *error = strcmp(name, "DIF") || size != 1, measures_read++;
    *value = is_setting_up ? 0 : diffs[ids[0] - 1];
}

void c_errmes(int error, const char *message, int id, const char *ending)
{
    if (error) snprintf(complaint, sizeof complaint, "%s %d: %s", ending, id, message);
}

/* Take a state, fill in the rates of the positions, and clear the loads. */
void place(int count, const double *state, double *rates)
{
    part_count = count, diffs = state + 13 * count;
    memcpy(frames[0].axes, UNIT, sizeof UNIT);
    for (int p = 1; p <= count; p++, state += 13, rates += 13) {
        const V u = load(state + 3), spin = load(state + 10);
        const double w = state[6], twice = 2 / (w * w + dot(u, u));
        frames[p] = (Frame){.at = load(state), .velocity = load(state + 7), .spin = spin};
        for (int k = 0; k < 3; k++) {
            const V swept = times(twice, cross(u, UNIT[k]));
            frames[p].axes[k] = add(UNIT[k], add(times(w, swept), cross(u, swept)));
        }
        store(rates, frames[p].velocity);
        store(rates + 3, times(0.5, add(times(w, spin), cross(spin, u))));
        rates[6] = -dot(spin, u) / 2;
        forces[p] = torques[p] = (V){0, 0, 0};
    }
}

/* A load at marker i, which the part of marker j reacts at the same point. */
static void apply(int i, int j, V force, V torque)
{
    for (int side = 1; side >= -1; side -= 2) {
        const int p = part_of(side > 0 ? i : j);
        const V moment = add(torque, cross(sub(marker(i).at, frames[p].at), force));
        forces[p] = add(forces[p], times(side, force));
        torques[p] = add(torques[p], times(side, moment));
    }
}

void apply_general(int i, int j, int axes, const double *result)
{
    const Frame resolved = marker(axes);
    apply(i, j, from(resolved.axes, load(result)), from(resolved.axes, load(result + 3)));
}

void apply_scalar(int i, int j, int is_rotational, const double *result)
{
    const V line = sub(marker(i).at, marker(j).at), none = {0, 0, 0};
    if (is_rotational) apply(i, j, none, times(*result, marker(j).axes[2]));
    else apply(i, j, times(*result / sqrt(dot(line, line)), line), none);
}

static V centripetal(int id)
{
    const Frame *part = &frames[part_of(id)];
    return cross(part->spin, cross(part->spin, sub(marker(id).at, part->at)));
}

/* Each constraint's rate is u . (relative velocity) + m . (relative spin). */
static double constrain(const Row *row, double *coefficients, double *error)
{
    const int ids[2] = {(int)row->i, (int)row->j};
    const Frame i = marker(ids[0]), j = marker(ids[1]);
    const V a = i.axes[(int)row->i_axis], b = j.axes[(int)row->j_axis], b_rate = cross(j.spin, b);
    const V d = sub(i.at, j.at), d_rate = sub(i.velocity, j.velocity), spin = sub(i.spin, j.spin);
    V u = {0, 0, 0}, u_rate = u, m = u, m_rate = u;
    if (row->kind == ALONG) {
        u = b, u_rate = b_rate, *error = dot(d, b) - row->target[0];
    } else if (row->kind == SQUARE) {
        m = cross(a, b), m_rate = add(cross(cross(i.spin, a), b), cross(a, b_rate));
        *error = dot(a, b);
    } else if (row->kind == ANGLE) {
        const double angle = atan2(dot(i.axes[0], j.axes[1]), dot(i.axes[0], j.axes[0]));
        m = b, m_rate = b_rate, *error = remainder(angle - row->target[0], 8 * atan(1));
    } else {
        const double span = sqrt(dot(d, d));
        u = times(1 / span, d), u_rate = times(1 / span, sub(d_rate, times(dot(u, d_rate), u)));
        *error = span - row->target[0];
    }
    for (int k = 0; k < 2; k++) {
        const int p = part_of(ids[k]), side = 1 - 2 * k;
        if (!p) continue;
        store(coefficients + 6 * (p - 1), times(side, u));
        store(coefficients + 6 * p - 3, times(side, add(m, cross(sub(i.at, frames[p].at), u))));
    }
    const V velocity = sub(d_rate, cross(j.spin, d));
    const V bend = sub(sub(centripetal(ids[0]), centripetal(ids[1])), cross(j.spin, d_rate));
    error[1] = dot(u, velocity) + dot(m, spin) - row->target[1];
    return row->target[2] - dot(u_rate, velocity) - dot(u, bend) - dot(m_rate, spin);
}

/* The linear equations of the accelerations and the multipliers, and each row's error and rate. */
void equations(int row_count, const double *gravity, double *matrix, double *right, double *errors)
{
    const int free = 6 * part_count, size = free + row_count;
    for (int p = 1, n = 0; p <= part_count; p++, n += 6) {
        const Frame *f = &frames[p];
        V inertia[3];
        for (int k = 0; k < 3; k++) {
            inertia[k] = from(f->axes, from(parts[p].inertia, into(f->axes, UNIT[k])));
            matrix[(n + k) * (size + 1)] = parts[p].mass;
            store(matrix + (n + 3 + k) * size + n + 3, inertia[k]);
        }
        store(right + n, add(forces[p], times(parts[p].mass, load(gravity))));
        store(right + n + 3, sub(torques[p], cross(f->spin, from(inertia, f->spin))));
    }
    for (int r = 0; r < row_count; r++) {
        double *coefficients = matrix + (free + r) * size;
        right[free + r] = constrain(&rows[r], coefficients, errors + 2 * r);
        for (int n = 0; n < free; n++) matrix[n * size + free + r] = coefficients[n];
    }
}
