#compdef reprise

local -a offers=(${(f)"$(reprise-complete "${(@)words[1,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
offers=(${offers/$'\t'/:})
_describe reprise offers || _files
