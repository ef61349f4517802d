#!/bin/sh
# git's clean filter for the protected file $1. A checkout cannot replace that file, but still switches the branch. This
# filter then yields the index's version, so that the previous branch's is not committed.

get_blob() {
    git rev-parse -q --verify "$1"
}

# Succeeds if a checkout since the last write of $1 has moved from a commit with the blob $2 to one without it.
is_stale() {
    modified=$(stat -c %Y "./$1")
    git log -g -n 500 --no-show-signature --date=unix --format='%gd %H %gs' HEAD -- 2>/dev/null | {
        target=
        while read -r selector commit action _; do
            if [ -n "$target" ] && [ "$(get_blob "$commit:$1")" = "$2" ] && [ "$(get_blob "$target:$1")" != "$2" ]; then
                return 0
            fi
            time=${selector#*\{}
            [ "${time%\}}" -ge "$modified" ] || return 1
            if [ "$action" = checkout: ]; then target=$commit; else target=; fi
        done
        return 1
    }
}

blob=$(git -c filter.paddock-protected.clean=cat hash-object -- "$1" 2>/dev/null) || exec cat
staged=$(get_blob ":0:$1")
if [ "$blob" = "$staged" ] || ! is_stale "$1" "$blob"; then
    exec cat
fi
if [ -z "$staged" ]; then
    echo "$1 is protected and was left over from another branch, so it cannot be added" >&2
    exit 1
fi
exec git cat-file blob "$staged"
