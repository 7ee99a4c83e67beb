# shellcheck shell=bash
# Bash completion. Commands and options come from --help, so they are never out of date.

_weightpool_offer() {
    mapfile -t COMPREPLY < <(compgen "$@" -- "$current")
}

_weightpool_offer_paths() {
    compopt -o filenames 2>/dev/null
    _weightpool_offer "$1"
}

# The index of the command that `run` starts, or nothing.
_weightpool_find_command() {
    local index
    for ((index = 2; index <= COMP_CWORD; index++)); do
        case ${COMP_WORDS[index]} in
        --) ((index < COMP_CWORD)) && echo $((index + 1)) && return ;;
        --strict | --help) ;;
        =) ((index++)) ;;
        -*) [[ ${COMP_WORDS[index + 1]-} == = ]] || ((index++)) ;;
        *) echo "$index" && return ;;
        esac
    done
}

_weightpool() {
    local program=${COMP_WORDS[0]} command=${COMP_WORDS[1]} start=
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        _weightpool_offer -W "--help --version $("$program" --help 2>/dev/null |
            sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p')"
        return
    fi
    # Bash splits --mode=read into three words.
    if [[ $current == = ]]; then
        current=
    elif [[ $previous == = ]]; then
        previous=${COMP_WORDS[COMP_CWORD - 2]}
    fi

    [[ $command != run ]] || start=$(_weightpool_find_command)
    if [[ $start ]] && declare -F _command_offset >/dev/null; then
        _command_offset "$start"
    elif [[ $start == "$COMP_CWORD" ]]; then
        _weightpool_offer -c
    elif [[ $start ]]; then
        _weightpool_offer_paths -f
    elif [[ $current == -* ]]; then
        _weightpool_offer -W "$("$program" "$command" --help 2>/dev/null |
            sed -n '/^Options:/,/^$/s/^  \(--[a-z-]*\).*/\1/p')"
    else
        case $previous in
        --mode) _weightpool_offer -W "auto read write trace off" ;;
        --keeper) _weightpool_offer -W "auto external" ;;
        --guard) _weightpool_offer -W "on off" ;;
        --verify) _weightpool_offer -W "content file" ;;
        --log) _weightpool_offer -W "info warn debug quiet" ;;
        --group) _weightpool_offer -g ;;
        --dir | install) _weightpool_offer_paths -d ;;
        --model | --trace) _weightpool_offer_paths -f ;;
        *) [[ $command != report && $command != plan ]] || _weightpool_offer_paths -f ;;
        esac
    fi
}

complete -F _weightpool weightpool
