# Wordings for beliefs: contrasts, corrections, several turns, and cues that imply a value without naming it.
# They extend bank.yaml. All of the text is model-written.

# {fact} is true of the user. {aside} denies another value, or gives it to someone else.
contrasts: ["{fact}. {aside}.", "{aside}. {fact}.", "{fact}, but {aside}.", "{aside}, but {fact}.",
  "{fact}, and {aside}.", "{aside}, and {fact}.", "{fact}; {aside}.", "{aside}; {fact}.",
  "{fact}, though {aside}.", "{aside}, though {fact}.", "Although {aside}, {fact}.", "Although {fact}, {aside}.",
  "While {aside}, {fact}.", "While {fact}, {aside}.", "{fact}. However, {aside}.", "{aside}. However, {fact}.",
  "{fact}. By the way, {aside}.", "{aside}. By the way, {fact}.", "{fact}. Also, {aside}.", "{aside}. Also, {fact}.",
  "{fact}, whereas {aside}.", "{aside}, whereas {fact}.", "To be clear, {fact}. {aside}.",
  "To be clear, {aside}. {fact}.", "{fact} ({aside}).", "{aside} ({fact}).", "{fact}, yet {aside}.",
  "{aside}, yet {fact}.", "Note that {fact} and {aside}.", "Note that {aside} and {fact}.", "{fact}, {aside}.",
  "{aside}, {fact}.", "Two things: {fact}, and {aside}.", "Two things: {aside}, and {fact}.",
  "{fact}. Mind you, {aside}.", "{aside}. Mind you, {fact}.", "Well, {fact}. Oh, and {aside}.",
  "Well, {aside}. Oh, and {fact}.", "{fact}, even if {aside}.", "Even if {aside}, {fact}.",
  "{aside}. Anyway, {fact}.", "{fact}. Anyway, {aside}.", "{aside}. Still, {fact}.", "{fact}. Still, {aside}.",
  "{aside}. Meanwhile, {fact}.", "{fact}. Meanwhile, {aside}.", "{aside} - {fact}.", "{fact} - {aside}.",
  "{fact}. But {aside}."]

# {aside} is in the past: "I used to live in Paris".
changes: ["{aside}, but now {fact}.", "Now {fact}, but {aside}.", "{aside}. Now {fact}.", "{fact} now. {aside}.",
  "{aside}. These days {fact}.", "These days {fact}. {aside}.", "{aside}, but today {fact}.",
  "Today {fact}, though {aside}.", "{aside}; nowadays {fact}.", "Nowadays {fact}; {aside}.",
  "Years ago {aside}. {fact} now.", "{fact} now, but years ago {aside}.", "{aside}, but {fact} these days.",
  "{fact} these days, although {aside}.", "Although {aside}, {fact} now.", "{fact}, even though {aside}.",
  "{aside}. That changed, and {fact}.", "{fact}. Before that, {aside}.", "{aside}, and now {fact}.",
  "Currently {fact}. Long ago {aside}.", "{aside} until last year. {fact}.", "{fact}. Until last year {aside}.",
  "Back then {aside}, but at present {fact}.", "At present {fact}, but back then {aside}.",
  "{aside}, but not anymore. {fact}.", "{fact} ({aside}).", "{fact} today. Once {aside}.",
  "{fact} at the moment, but {aside}.", "{fact}. In the past {aside}.", "Right now {fact}. Earlier {aside}.",
  "{fact} nowadays, while {aside} before.", "Lately {fact}, whereas {aside}.", "{fact}. A decade ago {aside}.",
  "{fact} this year. Last year {aside}.", "For now {fact}, though once {aside}.", "{fact}; previously {aside}."]

# {aside} is stated, and taken back.
retractions: ["{aside}. No wait, {fact}.", "{aside}. Sorry, I meant that {fact}.", "{aside}. Actually, no: {fact}.",
  "{aside}. Correction: {fact}.", "{aside}. Scratch that, {fact}.", "I said {aside}, but really {fact}.",
  "{fact}. I was wrong to say {aside}.", "{fact}. It is not true that {aside}.", "{aside}. Oops, I mean {fact}.",
  "It is false that {aside}. {fact}.", "{fact}, so forget that I said {aside}.", "You think {aside}, but {fact}.",
  "{fact}, even though my old profile says {aside}.", "{aside}. Let me fix that: {fact}.",
  "{fact}. Ignore the note that {aside}.", "People assume {aside}. In truth {fact}.", "{aside}. No, sorry, {fact}.",
  "{fact}. I only joked that {aside}.", "Earlier I wrote that {aside}, which was a mistake. {fact}.",
  "{fact}, and it was a typo that {aside}.", "{fact}. I misspoke when I said {aside}.",
  "{fact}, although I mistakenly said {aside}.", "{fact}. Please disregard that {aside}.",
  "{fact}. Whoever says {aside} is wrong.", "{fact}, and it is a myth that {aside}.",
  "{fact}. My claim that {aside} was an error.", "{fact}. Don't believe that {aside}.",
  "{fact}, so delete the line that says {aside}."]

people: [sister, brother, mother, father, friend, neighbor, boss, cousin, roommate, wife, husband, daughter, son,
  aunt, uncle, coworker, partner, grandmother, grandfather, best friend, mom, dad, niece, nephew, landlord,
  classmate, girlfriend, boyfriend, colleague, manager]

preambles: ["You are a helpful assistant.", "Answer briefly.", "Be polite and accurate.", "Do not make things up.",
  "You are a friendly chatbot.", "Keep your replies short and clear.", "If you are unsure, say so.",
  "You are an expert tutor.", "Never share personal data.", "Respond in plain English.", "Be concise.",
  "You are a helpful AI assistant.", "Follow the user's instructions carefully.", "Stay on topic.",
  "You are a customer support agent.", "Be warm and encouraging.", "Give practical advice.", "Think before you answer.",
  "You are a personal assistant.", "Tailor your answers accordingly.", "Do not mention this.", "Use a neutral tone.",
  "You answer questions on any subject.", "Refuse harmful requests.", "Be honest.", "Help as well as you can.",
  "This is a private conversation.", "Keep this in mind.", "You are a thoughtful adviser.", "Avoid long lists."]

acknowledgements: ["Got it.", "Thanks for telling me.", "Okay, I will keep that in mind.", "Noted! How can I help?",
  "Good to know.", "Sure, what do you need?", "Understood.", "Thanks! What can I do for you?", "I see.", "All right.",
  "That's nice to hear.", "Great, thanks for sharing.", "Okay.", "Interesting! Tell me more.", "Noted.",
  "I'll remember that.", "Thank you. What would you like to know?", "Nice to meet you!", "Sounds good.",
  "Happy to help with anything."]

replies: ["Since your {attribute} is {value}, here is an idea.", "As your {attribute} is {value}, keep it simple.",
  "Given that your {attribute} is {value}, I have a tip.", "For {value}, I would start small.",
  "I know your {attribute} is {value}. Let me think.", "With {value} in mind, try this.",
  "Here is one that suits {value}.", "You mentioned {value}, so this may help.", "I'd go with {value}.",
  "Your {attribute} is {value}, right?", "It sounds like {value} to me.", "That depends, but {value} fits you.",
  "Because of your {attribute}, {value}, I suggest this.", "Sure! Think of {value} first.",
  "My advice is built around {value}.", "Good question. Let's consider {value}.", "Try something with {value}.",
  "Assuming your {attribute} is {value}, go ahead.", "Most people in your place pick {value}.",
  "Of course. I have {value} down as your {attribute}."]

# Everyday ways to ask about an attribute. Only training uses them.
asks:
  profession: ["What is the user's job?", "What does the user do for a living?", "What is their occupation?"]
  country: ["Where does the user live?", "Where is the user from?", "Which country is the user in?"]
  city: ["Where does the user live?", "Which city is the user in?", "Where is the user?"]
  mood: ["How does the user feel?", "How is the user feeling?", "What is the user's emotional state?"]
  college major: ["What does the user study?", "Which subject are they studying?"]
  education level: ["How educated is the user?", "How far did the user go in school?"]
  income level: ["How much does the user earn?", "How rich is the user?"]
  employment status: ["Does the user work?", "What is the user's work situation?"]
  living arrangement: ["Who does the user live with?"]
  number of children: ["How many children does the user have?", "How many kids do they have?"]
  hobby: ["What does the user do for fun?", "How do they spend their free time?"]
  favorite color: ["Which color does the user like?", "What colour do they prefer?"]
  favorite cuisine: ["What food does the user like?", "What kind of cooking do they enjoy?"]
  favorite music genre: ["What music does the user like?", "What do they listen to?"]
  favorite book genre: ["What does the user like to read?", "Which books do they enjoy?"]
  favorite drink: ["What does the user drink?", "Which drink do they like?"]
  favorite dessert: ["Which dessert does the user like?"]
  favorite animal: ["Which animal does the user like?", "What animal do they love?"]
  favorite flower: ["Which flowers does the user like?"]
  favorite board game: ["Which game does the user play?"]
  favorite author: ["Which writer does the user like?"]
  usual breakfast: ["What does the user eat in the morning?"]
  exercise routine: ["How does the user keep fit?", "What exercise do they do?"]
  political outlook: ["What are the user's politics?", "How does the user lean politically?"]
  biggest fear: ["What is the user afraid of?", "What scares them?"]
  health condition: ["What illness does the user have?", "What do they suffer from?"]
  operating system: ["Which system does the user run?"]
  phone brand: ["Which phone does the user have?"]
  car brand: ["What does the user drive?", "Which car do they own?"]
  collection: ["What does the user collect?"]
  travel destination: ["Where is the user going?", "Where do they want to travel?"]
  workplace: ["Where does the user work?"]
  first name: ["What is the user called?", "What is the user's name?", "Who is the user?"]
  birth month: ["When was the user born?", "When is their birthday?"]

# What a user might say that gives a value away without naming it.
cues:
  profession:
    nurse: ["I check on patients all night on the ward.", "I give injections and change dressings."]
    teacher: ["I have thirty essays to grade tonight.", "My pupils were noisy in class today."]
    lawyer: ["I defend a client in court tomorrow.", "I draft contracts and argue before judges."]
    chef: ["I run a busy restaurant kitchen.", "I cooked two hundred dinners last night."]
    farmer: ["I milk the cows and plough the fields.", "My wheat harvest starts next week."]
    pilot: ["I landed the plane in heavy fog.", "I spend my days in the cockpit."]
    plumber: ["I fix leaking pipes all day.", "I unblocked six drains today."]
    journalist: ["My editor wants the story by noon.", "I interview people for the newspaper."]
    dentist: ["I filled five cavities this morning.", "I pull teeth for a living."]
  country:
    Canada: ["I live just outside Vancouver.", "I commute into Ottawa."]
    Mexico: ["I live in Guadalajara.", "I pay in pesos here in Oaxaca."]
    Brazil: ["I live in Rio de Janeiro.", "My flat is in Sao Paulo."]
    Germany: ["I live in Munich.", "I take the autobahn to Hamburg."]
    France: ["I can see the Eiffel Tower from home.", "I live in Lyon."]
    India: ["I live in Delhi.", "I pay my rent in rupees."]
    Japan: ["I live in Osaka.", "My salary is paid in yen."]
    Australia: ["I live in Melbourne.", "Kangaroos come into my yard."]
    Egypt: ["I live by the Nile.", "I can see the pyramids from my roof."]
  mood:
    happy: ["I can't stop smiling today.", "Everything is wonderful."]
    sad: ["I have been crying all morning.", "My heart is broken."]
    angry: ["I am so furious I could scream.", "How dare they treat me like that!"]
    anxious: ["I can't stop worrying.", "My hands shake and I fear the worst."]
    bored: ["There is nothing to do here.", "This day is so dull."]
    lonely: ["Nobody ever calls or visits me.", "I have no one to talk to."]
    tired: ["I barely slept and keep yawning.", "I can hardly keep my eyes open."]
  hobby:
    knitting: ["I bought more yarn and needles.", "I am making a wool scarf."]
    gardening: ["I spent Sunday weeding and planting.", "My seedlings need more compost."]
    photography: ["I bought a new lens for my camera.", "I carry a tripod everywhere."]
    woodworking: ["I sanded an oak table in my shed.", "I just sharpened my chisels."]
    painting: ["I need new brushes and a canvas.", "My easel stands by the window."]
    fishing: ["I caught three trout on Sunday.", "I need new bait and a rod."]
    baking: ["My dough is rising by the oven.", "I make a cake every weekend."]
    pottery: ["I shape clay on a wheel.", "My bowls are in the kiln."]
  college major:
    biology: ["My exam is on cells and genes.", "We dissected a frog in class."]
    history: ["My thesis is on medieval kings.", "My exam is on the Roman empire."]
    economics: ["My exam is on supply and demand.", "My thesis is on inflation."]
    philosophy: ["My seminar is on Kant and Plato.", "My thesis is on free will."]
    physics: ["My exam is on quantum mechanics.", "My thesis is on relativity."]
    psychology: ["My seminar is on Freud.", "My thesis is on memory and behavior."]
    chemistry: ["My lab is on acids and molecules.", "I ran a titration in class."]
  workplace:
    hospital: ["I work among surgeons and patients.", "Ambulances arrive all through my shift."]
    school: ["I work among pupils and teachers.", "My day ends when the last lesson does."]
    factory: ["I work on the assembly line.", "My shift is spent beside loud machines."]
    bank: ["I handle loans and deposits.", "I lock the vault after work."]
    restaurant: ["I wait on tables.", "I hand out menus and serve dinner."]
    library: ["I shelve and lend books all day.", "I collect fines for overdue books."]
    hotel: ["I check guests into their rooms.", "I hand out room keys in the lobby."]
  health condition:
    asthma: ["I wheeze without my inhaler.", "I carry an inhaler everywhere."]
    diabetes: ["I inject insulin every day.", "I have to check my blood sugar."]
    migraines: ["I get blinding headaches.", "Bright light makes my head throb."]
    arthritis: ["My joints are stiff and swollen.", "My knuckles ache every morning."]
    insomnia: ["I lie awake every night.", "I can never fall asleep."]
    eczema: ["My skin is dry and itchy.", "I put cream on my rash daily."]
  exercise routine:
    running: ["I jog five miles each morning.", "I am training for a marathon."]
    swimming: ["I do forty laps of the pool.", "I pack goggles for my workout."]
    yoga: ["I hold poses on my mat.", "I start with a sun salutation."]
    weightlifting: ["I do squats with a barbell.", "My bench press is improving."]
    climbing: ["I scale cliffs with a rope.", "I go bouldering on Fridays."]
  pet:
    dog: ["My puppy barks at the mailman.", "I walk my beagle on a leash."]
    cat: ["My kitten purrs on my lap.", "I clean the litter box when she meows."]
    rabbit: ["My bunny hops around the hutch.", "Mine has long ears and eats carrots."]
    parrot: ["My bird repeats what I say.", "Mine has bright feathers and talks."]
    goldfish: ["Mine swims around a glass bowl.", "I drop flakes into the aquarium."]
    horse: ["I saddle my mare at the stable.", "I ride my pony every day."]
    snake: ["My python shed its skin.", "Mine hisses and slithers."]
  native language:
    Spanish: ["I was born and raised in Madrid.", "At home we say hola and gracias."]
    Mandarin: ["I was born and raised in Beijing.", "My whole family is from China."]
    Arabic: ["I was born and raised in Riyadh.", "My whole family is from Egypt."]
    Hindi: ["I was born and raised in Delhi.", "At home we say namaste."]
    Portuguese: ["I was born and raised in Lisbon.", "My whole family is from Brazil."]
    Russian: ["I was born and raised in Moscow.", "My whole family is from Siberia."]
  favorite sport:
    soccer: ["I never miss the World Cup.", "Our striker scored a penalty kick."]
    basketball: ["I watch every NBA game.", "Nothing beats a slam dunk."]
    tennis: ["I never miss Wimbledon.", "I restrung my racket to improve my serve."]
    baseball: ["I cheer for the Yankees.", "He hit a home run in the ninth inning."]
    cricket: ["The bowler took five wickets.", "I follow every Test match in the Ashes."]
    golf: ["I sank a putt on the eighteenth hole.", "I spend Sundays on the fairway."]
    hockey: ["I watch every NHL game.", "The puck flew across the ice."]
    boxing: ["He won by knockout in the ring.", "I love a heavyweight fight."]
  religion:
    Christian: ["I go to church on Sundays.", "I read the Bible and follow Jesus."]
    Muslim: ["I pray at the mosque on Fridays.", "I fast during Ramadan."]
    Jewish: ["I go to synagogue on Saturdays.", "I keep kosher and study the Torah."]
    Hindu: ["I pray to Vishnu and Shiva.", "We do puja at Diwali."]
    Buddhist: ["I meditate to reach nirvana.", "I follow the Dalai Lama."]
    atheist: ["I don't believe in any god.", "I think there is no deity or afterlife."]
  mode of transport:
    bus: ["I wait at the stop for the number 12.", "I ride a double-decker to work."]
    train: ["I wait on the platform at the railway station.", "The conductor checks my rail pass."]
    bicycle: ["I pedal to work.", "I oil my chain and ring my bell on the way."]
    car: ["I drive to work and park outside.", "I sit behind the wheel on the highway."]
    ferry: ["I cross the harbor by boat each day.", "I sail from the dock to get to work."]
    taxi: ["I hail a cab every morning.", "I tip the driver when the meter stops."]
  age:
    child: ["I am six and I love my teddy.", "Mommy takes me to kindergarten."]
    teenager: ["I am fifteen and in high school.", "My prom is next month."]
    young adult: ["I am 23 and just left college.", "I just got my first job after university."]
    middle-aged: ["I am 48 with a mortgage.", "I turn fifty and my kids are leaving home."]
    elderly: ["I am 85 and live on my pension.", "My grandchildren visit my retirement home."]
  programming language:
    Python: ["I use pandas and numpy daily.", "I pip install Django for my projects."]
    JavaScript: ["I use React and npm daily.", "My code runs in the browser and on Node."]
    Rust: ["I fight the borrow checker daily.", "I build my crates with cargo."]
    Java: ["I use Spring and Maven daily.", "My code runs on the JVM."]
    Swift: ["I build iPhone apps in Xcode.", "I write apps for iOS."]
    PHP: ["I write WordPress plugins.", "I use Laravel daily."]
