"""The only code that sets a signal. Controllers request stages, and it makes each transition legal.

A transition is planned as a whole: which heads end, which are interrupted, and when. Each head then
starts once every conflicting head has cleared. No sequence of requests can shorten an interval,
bring conflicting greens together or trap a permitted turn.
"""

from rightofway.engine.base import MAJOR_YELLOW, PERMITTED, RED, RED_AMBER, YELLOW
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE
from rightofway.tasks.signals.safety.max_wait import get_slack_s, update_calls
from rightofway.tasks.signals.safety.pedestrian_lead import (
    get_blocked_wait_s,
    has_completed_leads,
    is_walk_blocked,
)
from rightofway.tasks.signals.timing.rule_tables import (
    RuleTables,
    get_green_level,
    get_interruption_offset,
    get_stage_aspect,
)
from rightofway.tasks.signals.timing.rules import NOT_GREEN, PROTECTED_GREEN
from rightofway.tasks.signals.timing.signal_state import (
    SignalState,
    get_clearance_s,
    get_target_aspect,
    has_elapsed,
)

MAX_HOLD_S = 20.0  # by which a clearance is extended while the junction is occupied
WALK_RESERVICE_S = 30.0  # of waiting at a walk that has missed its lead, before its stage restarts
_WAIT_MARGIN_S = 8.0  # a long wait is served this much before its limit, to leave time for a hold


@jit_kernel
def can_enter_stage(
    rules: RuleTables, signal_state: SignalState, index: int, stage: int, now_s: float
) -> bool:
    """Whether signal `index` could begin a transition to `stage` at `now_s`."""
    signal, state = rules.signals[index], signal_state.signals[index]
    if state.is_in_transition or not signal.first_stage <= stage < signal.end_stage:
        return False
    if not has_elapsed(state.transition_end_s, rules.min_stage_s[state.stage], now_s):
        return False
    offset = _find_interruptions(rules, signal_state, index, stage, now_s)
    for head in range(signal.first_head, signal.end_head):
        level = get_green_level(signal_state.aspects[head])
        is_ending = level > get_green_level(get_stage_aspect(rules, stage, head))
        if (
            is_ending | (rules.interruptions[offset + head] & (level > NOT_GREEN))
        ) and not has_elapsed(
            signal_state.heads[head].since_s, rules.heads[head].min_green_s[level], now_s
        ):
            return False
    return True


@jit_kernel
def step_signal(
    rules: RuleTables, signal_state: SignalState, index: int, request: int, now_s: float
) -> None:
    """Advance signal `index` towards `request`, a stage or NONE, unless a stage is overdue."""
    state, signal = signal_state.signals[index], rules.signals[index]
    oldest_stage, longest_wait_s = update_calls(rules, signal_state, index, now_s)
    is_staying = (request == NONE) | (request == state.stage)
    blocked_wait_s = get_blocked_wait_s(rules, signal_state, index, state.stage, now_s)
    is_restarting = (
        is_staying
        and blocked_wait_s >= WALK_RESERVICE_S
        and not (state.is_preempted or state.is_timed)
    )
    request = state.stage if is_restarting else NONE if is_staying else request
    is_leaving = request != NONE and can_enter_stage(rules, signal_state, index, request, now_s)
    # A cheap bound first: the slack usually covers one more stage and then every stage.
    service_count = signal.end_stage - signal.first_stage + 2
    slack_s = signal.wait_limit_s - longest_wait_s - signal.max_service_s * service_count
    if slack_s < _WAIT_MARGIN_S and oldest_stage != NONE:
        slack_s = get_slack_s(rules, signal_state, index, NONE, now_s)
        if slack_s < _WAIT_MARGIN_S or (
            is_leaving and get_slack_s(rules, signal_state, index, request, now_s) < 0
        ):
            request = oldest_stage if oldest_stage != state.stage or blocked_wait_s >= 0 else NONE
            is_leaving = can_enter_stage(rules, signal_state, index, request, now_s)
    if is_leaving:
        _begin_transition(rules, signal_state, index, request, now_s)
    if state.is_in_transition:
        _advance_transition(rules, signal_state, index, slack_s > 0 or oldest_stage == NONE, now_s)
    elif signal.has_crossings:
        _step_crossings(rules, signal_state, index, request == NONE, now_s)


@jit_kernel
def _find_interruptions(
    rules: RuleTables, signal_state: SignalState, index: int, stage: int, now_s: float
) -> int:
    """The offset in `rules.interruptions` of the transition from the current stage to `stage`."""
    restarts_walks = get_blocked_wait_s(rules, signal_state, index, stage, now_s) >= 0
    before = signal_state.signals[index].stage
    return get_interruption_offset(rules.signals[index], before, stage, restarts_walks)


@jit_kernel
def _get_floor_level(rules: RuleTables, signal_state: SignalState, stage: int, head: int) -> int:
    """The highest green level that `head` may keep on the way to `stage`."""
    level = get_green_level(get_stage_aspect(rules, stage, head))
    return NOT_GREEN if signal_state.heads[head].must_clear else level


@jit_kernel
def _step_crossings(
    rules: RuleTables, signal_state: SignalState, index: int, may_start: bool, now_s: float
) -> None:
    """Within a stage, start a walk that is called, and end one whose call has cleared."""
    signal, state = rules.signals[index], signal_state.signals[index]
    for head in range(signal.first_head, signal.end_head):
        rule, level = rules.heads[head], get_green_level(signal_state.aspects[head])
        if rule.is_crossing and get_green_level(get_stage_aspect(rules, state.stage, head)):
            is_needed = (
                signal_state.heads[head].has_queue
                or state.is_timed
                or not has_elapsed(signal_state.heads[head].since_s, rule.min_green_s[level], now_s)
            )
            if level and not is_needed:
                _end_green(rules, signal_state, head, RED, now_s)
            elif not level:
                _end_yellow(rules, signal_state, index, head, now_s)
    for head in range(signal.first_head, signal.end_head):
        aspect = signal_state.aspects[head]
        is_starting = aspect == RED_AMBER or (aspect == RED and may_start)
        if is_starting and get_green_level(_get_next_aspect(rules, signal_state, index, head)):
            _start_green(rules, signal_state, index, head, True, now_s)


@jit_kernel
def _begin_transition(
    rules: RuleTables, signal_state: SignalState, index: int, stage: int, now_s: float
) -> None:
    """Schedule each head's end. Long clearances begin first, and the others just in time."""
    signal, heads = rules.signals[index], signal_state.heads
    offset = _find_interruptions(rules, signal_state, index, stage, now_s)
    for head in range(signal.first_head, signal.end_head):
        level = get_green_level(signal_state.aspects[head])
        heads[head].must_clear = rules.interruptions[offset + head] and level > NOT_GREEN
        heads[head].ends_s = -rules.heads[head].yellow_s[level]
    for head in range(signal.first_head, signal.end_head):
        target_level = get_green_level(get_target_aspect(rules, signal_state, index, stage, head))
        if heads[head].must_clear or target_level > get_green_level(signal_state.aspects[head]):
            for row in range(rules.heads[head].first_conflict, rules.heads[head].end_conflict):
                conflict = rules.conflicts[row]
                intergreen_s = conflict.intergreen_s[
                    get_green_level(signal_state.aspects[conflict.head])
                ]
                heads[conflict.head].ends_s = min(heads[conflict.head].ends_s, -intergreen_s)
    _align_through_ends(rules, signal_state, index, stage)
    first_s = -get_clearance_s(rules, signal_state, index, stage, now_s)
    for head in range(signal.first_head, signal.end_head):
        if get_green_level(signal_state.aspects[head]) > _get_floor_level(
            rules, signal_state, stage, head
        ):
            first_s = min(first_s, heads[head].ends_s)
    for head in range(signal.first_head, signal.end_head):
        heads[head].ends_s += now_s - first_s
    signal_state.signals[index].stage, signal_state.signals[index].is_in_transition = stage, True


@jit_kernel
def _align_through_ends(
    rules: RuleTables, signal_state: SignalState, index: int, stage: int
) -> None:
    """Bring each opposing through's end forward to that of the permitted turn."""
    signal, heads, has_moved = rules.signals[index], signal_state.heads, True
    while has_moved:  # a through may share its head with another opposed turn
        has_moved = False
        for turn in range(signal.first_head, signal.end_head):
            if signal_state.aspects[turn] == PERMITTED and not _get_floor_level(
                rules, signal_state, stage, turn
            ):
                for row in range(rules.heads[turn].first_through, rules.heads[turn].end_through):
                    through = heads[rules.throughs[row]]
                    has_moved |= through.ends_s > heads[turn].ends_s
                    through.ends_s = min(through.ends_s, heads[turn].ends_s)


@jit_kernel
def _advance_transition(
    rules: RuleTables, signal_state: SignalState, index: int, may_hold: bool, now_s: float
) -> None:
    signal, state = rules.signals[index], signal_state.signals[index]
    for head in range(signal.first_head, signal.end_head):
        aspect, target = signal_state.aspects[head], get_stage_aspect(rules, state.stage, head)
        if get_green_level(aspect) > _get_floor_level(rules, signal_state, state.stage, head):
            if has_elapsed(signal_state.heads[head].ends_s, 0.0, now_s):
                _end_green(
                    rules,
                    signal_state,
                    head,
                    RED if signal_state.heads[head].must_clear else target,
                    now_s,
                )
        elif (aspect == YELLOW) | (aspect == MAJOR_YELLOW):
            _end_yellow(rules, signal_state, index, head, now_s)
        elif not get_green_level(aspect) and not get_green_level(target) and aspect != target:
            signal_state.aspects[head] = RED
    is_complete = True
    for head in range(signal.first_head, signal.end_head):
        target = _get_next_aspect(rules, signal_state, index, head)
        if get_green_level(target) > get_green_level(signal_state.aspects[head]):
            _start_green(rules, signal_state, index, head, may_hold, now_s)
        aspect = signal_state.aspects[head]
        is_complete &= aspect == target or (aspect == RED and not get_green_level(target))
        is_complete &= not signal_state.heads[head].must_clear
    if is_complete:  # only now may a turn on red begin
        state.is_in_transition, state.transition_end_s = False, now_s
        for head in range(signal.first_head, signal.end_head):
            target = get_stage_aspect(rules, state.stage, head)
            signal_state.aspects[head] = (
                signal_state.aspects[head] if get_green_level(target) else target
            )


@jit_kernel
def _get_next_aspect(rules: RuleTables, signal_state: SignalState, index: int, head: int) -> int:
    """The aspect that `head` is to reach in the current stage."""
    stage = signal_state.signals[index].stage
    if is_walk_blocked(rules, signal_state, stage, head):
        return RED
    return get_target_aspect(rules, signal_state, index, stage, head)


@jit_kernel
def _set_aspect(signal_state: SignalState, head: int, aspect: int, now_s: float) -> None:
    signal_state.aspects[head], signal_state.heads[head].since_s = aspect, now_s


@jit_kernel
def _end_green(
    rules: RuleTables, signal_state: SignalState, head: int, target: int, now_s: float
) -> None:
    state, level = signal_state.heads[head], get_green_level(signal_state.aspects[head])
    state.ended_s, state.ended_level, state.must_clear = now_s, level, False
    if get_green_level(target):  # it goes on as permitted, and its foes wait out its clearance
        signal_state.aspects[head] = target
    else:
        _set_aspect(
            signal_state, head, YELLOW if rules.heads[head].yellow_s[level] > 0 else RED, now_s
        )


@jit_kernel
def _end_yellow(
    rules: RuleTables, signal_state: SignalState, index: int, head: int, now_s: float
) -> None:
    """End a yellow that has run: with red, or with a permitted green where the program does so."""
    rule, state, aspect = rules.heads[head], signal_state.heads[head], signal_state.aspects[head]
    is_yellow = (aspect == YELLOW) | (aspect == MAJOR_YELLOW)
    if is_yellow and has_elapsed(state.since_s, rule.yellow_s[state.ended_level], now_s):
        is_resuming = (
            state.ended_level == PROTECTED_GREEN
            and not (rule.needs_red or rule.is_crossing)
            and get_stage_aspect(rules, signal_state.signals[index].stage, head) == PERMITTED
            and _can_start(rules, signal_state, index, head, False, 0.0, now_s)
        )
        _set_aspect(signal_state, head, PERMITTED if is_resuming else RED, now_s)


@jit_kernel
def _start_green(
    rules: RuleTables,
    signal_state: SignalState,
    index: int,
    head: int,
    may_hold: bool,
    now_s: float,
) -> None:
    rule, state, aspect = rules.heads[head], signal_state.heads[head], signal_state.aspects[head]
    if (aspect == YELLOW) | (aspect == MAJOR_YELLOW):
        return
    is_lit = get_green_level(aspect) > NOT_GREEN or aspect == RED_AMBER
    if not (is_lit or has_elapsed(state.since_s, rule.min_red_s, now_s)):
        return
    red_amber_s = 0.0 if is_lit else rule.red_amber_s
    if not _can_start(rules, signal_state, index, head, may_hold, red_amber_s, now_s):
        return
    if red_amber_s > 0:
        _set_aspect(signal_state, head, RED_AMBER, now_s)
    elif aspect != RED_AMBER or has_elapsed(state.since_s, rule.red_amber_s, now_s):
        _set_aspect(
            signal_state,
            head,
            get_stage_aspect(rules, signal_state.signals[index].stage, head),
            now_s,
        )


@jit_kernel
def _can_start(
    rules: RuleTables,
    signal_state: SignalState,
    index: int,
    head: int,
    may_hold: bool,
    delay_s: float,
    now_s: float,
) -> bool:
    """Whether the intergreens, holds and pedestrian leads let `head` turn green in `delay_s`."""
    rule, stage = rules.heads[head], signal_state.signals[index].stage
    for row in range(rule.first_conflict, rule.end_conflict):
        conflict = rules.conflicts[row]
        foe, foe_level = (
            signal_state.heads[conflict.head],
            get_green_level(signal_state.aspects[conflict.head]),
        )
        intergreen_s = conflict.intergreen_s[foe.ended_level]
        if foe_level > _get_floor_level(rules, signal_state, stage, conflict.head):
            return False
        if not has_elapsed(foe.ended_s, intergreen_s - delay_s, now_s):
            return False
        is_occupied = may_hold and conflict.is_foe and foe.occupied and not foe_level
        if is_occupied and not has_elapsed(foe.ended_s, intergreen_s + MAX_HOLD_S, now_s):
            return False
    return rule.is_crossing or has_completed_leads(
        rules, signal_state, index, head, now_s + delay_s
    )
