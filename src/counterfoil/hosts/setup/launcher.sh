#!/bin/sh
# Your coding agents start Counterfoil through this file, so that their settings need not say where it is.
# `counterfoil setup` writes it: run that again after a move. It never fails, since that can block a call.
#
#   launcher hook HOST [project] | mcp HOST | resident
python=@PYTHON@
client=@CLIENT@
home=${0%/*}

case $COUNTERFOIL_OFF in '' | 0) state=on ;; *) state=off ;; esac
if [ ! -x "$python" ] || [ ! -r "$client" ]; then
    [ $state = on ] && [ -n "$2" ] && echo 2>/dev/null >>"$home/status/$2.gap.program_gone"
    state=gone
fi
unset PYTHONHOME
export PYTHONPATH=@PYTHONPATH@

case $1.$state in
hook.on) "$python" -I -S "$client" "$home" "$2" "${3:-user}" "$PPID" 2>/dev/null ;;
hook.off) # mark the conversation, or its log would bring this run in later
    id=$(LC_ALL=C command -p grep -o '"session_id": *"[A-Za-z0-9_-]*"' 2>/dev/null)
    id=${id#*:*\"}
    [ -n "$id" ] && true 2>/dev/null >>"$home/status/paused.${id%%\"*}"
    ;;
hook.*) command -p cat >/dev/null 2>&1 ;; # a host complains if its event is not read
mcp.on | mcp.off)
    for _ in 1 2 3 4 5 6 7 8 9; do # agents run `pkill python`, and Codex never restarts a server
        "$python" -P -m counterfoil.mcp.hooks.server "$home" "$2" "$PPID" $state
        case $? in 137 | 143) ;; *) break ;; esac
    done
    ;;
resident.on)
    umask 077
    true >>"$home/resident.log" && exec 2>>"$home/resident.log"
    # So that glibc gives back the memory that a large result took, and keeps none for each thread.
    MALLOC_MMAP_THRESHOLD_=262144 MALLOC_ARENA_MAX=1 "$python" -P -m counterfoil.mcp.hooks.resident "$home" &
    ;;
esac
exit 0
