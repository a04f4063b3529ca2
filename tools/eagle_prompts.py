"""Varied prompts for train_eagle.py, for those who have none of their own. No held-out topic is trained on."""

import random

HELD_OUT_EVERY = 10


def listed(text: str) -> list[str]:
    return [" ".join(item.split()) for item in text.split(";")]


SUBJECTS = listed("""
    photosynthesis; the Roman Empire; inflation; black holes; vaccines; jazz; machine learning; volcanoes; democracy;
    sleep; the internet; evolution; the Renaissance; electric cars; meditation; the stock market; coral reefs; chess;
    gravity; the immune system; ancient Egypt; solar power; poetry; databases; earthquakes; friendship; the Cold War;
    nutrition; encryption; honey bees; public libraries; climate change; DNA; the printing press; remote work; football;
    the human brain; taxes; rainforests; photography; operating systems; the French Revolution; antibiotics; coffee;
    space travel; social media; probability; architecture; recycling; the water cycle; free trade; Shakespeare; robots;
    stress; whales; the Industrial Revolution; cloud computing; farming; human rights; electricity; cinema; deserts;
    small businesses; memory; the Moon; video games; Buddhism; bridges; diabetes; advertising; dinosaurs; leadership;
    quantum physics; railways; painting; online privacy; the Olympic Games; bacteria; insurance; language learning;
    the Silk Road; batteries; journalism; dogs; calculus; city planning; the heart; folk tales; wind power; glaciers;
    elections; teamwork; chemistry; Japan; smartphones; exercise; philosophy; aviation; bread; migration; statistics;
    the Amazon river; education; classical music; supply chains; cats; the atom; tourism; ethics; computer networks;
    the Middle Ages; plastic pollution; banking; childhood; weather forecasts; India; creativity; forests; law; tides
""")
SUBJECT_FORMS = listed("""
    Explain {} in simple terms.; What should I know about {}?; Why should anyone care about {}?;
    Give me five facts about {}.; Write a short essay on {}.; What are common misconceptions about {}?;
    Tell me about the history of {}.; How would you teach {} to a child?; Write a poem about {}.;
    What are the good and bad sides of {}?; I have an exam on {} tomorrow. Can you summarize the key points?;
    Write three quiz questions about {}, with answers.; Describe the effect of {} on everyday life.;
    What does the future hold for {}?; Write the opening of a blog post about {}.; Can you tell me about {}?
""")
GOALS = listed("""
    save money; cook rice; prepare for a job interview; learn the guitar; run a marathon; plan a trip to Italy;
    fix a flat tyre; grow tomatoes; write a resume; make new friends; speak in public; train a puppy; buy a house;
    clean an oven; study for exams; start a podcast; back up my laptop; bake a cake; ask for a raise; paint a room;
    stop procrastinating; choose a career; organize a wedding; lose weight; move to a new city; write a novel;
    build a website; resolve a conflict at work; make pancakes; go camping; manage my time; pay off a loan;
    speed up my computer; host a dinner party; learn to swim; sell a used car; make soup; care for a houseplant;
    run a meeting; keep a journal
""")
GOAL_FORMS = listed("""
    How do I {}?; Give me a step-by-step plan to {}.; I want to {}. Any advice?; What is the best way to {}?;
    What mistakes do people make when they try to {}?; Write an email to a friend who wants to {}.;
    Write a short story about someone who tries to {}.; Hi! Can you help me {}?
""")
FUNCTIONS = listed("""
    reverses a string; checks whether a number is prime; sorts a list; counts the words in a file; merges two lists;
    computes a factorial; finds the largest element of an array; removes duplicates from a list; parses a date;
    does a binary search; checks for a palindrome; sums the even numbers in a list; reads a CSV file;
    converts Celsius to Fahrenheit; returns the Fibonacci numbers; transposes a matrix; validates an email address;
    computes the average of some numbers; counts the vowels in a text; flattens a nested list
""")
FUNCTION_FORMS = listed("""
    Write a Python function that {}.; Write a JavaScript function that {}.; Show me C++ code that {}.;
    Explain an algorithm that {}.; How would you test a function that {}?
""")


def make_prompts(count: int, seed: int) -> tuple[list[str], list[str]]:
    """At most `count` prompts to train on, and all those on the held-out topics, both shuffled."""
    training: list[str] = []
    held_out: list[str] = []
    for topics, forms in ((SUBJECTS, SUBJECT_FORMS), (GOALS, GOAL_FORMS), (FUNCTIONS, FUNCTION_FORMS)):
        for index, topic in enumerate(topics, start=1):
            (training if index % HELD_OUT_EVERY else held_out).extend(form.format(topic) for form in forms)
    generator = random.Random(seed)
    generator.shuffle(training)
    generator.shuffle(held_out)
    return training[:count], held_out
