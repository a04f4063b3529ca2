function __reprise_offers
    set -l partial (commandline -ct)
    reprise-complete (commandline -opc) "$partial" 2>/dev/null
end

complete -c reprise -n '__reprise_offers | string length -q' -f -a '(__reprise_offers)'
